import {formatPlural} from '../../base/format.ts';
import type {Finding} from '../../schema/finding.ts';

/** For a result that was recovered from a journal in which `recordCount` records are missing. */
export const createJournalGapFinding = (recordCount: number): Finding => ({
	code: 'journal_gap',
	severity: 'warning',
	step: null,
	level: null,
	message: `The journal lacks ${formatPlural(recordCount, 'record')} of requests and samples that could not be written. The results exclude them.`,
	advice: 'Free disk space, or give --out a path on another disk, and measure again.',
});
