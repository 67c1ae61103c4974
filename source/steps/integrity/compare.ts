import {formatTokens} from '../../base/format.ts';
import {computeRatio} from '../../base/statistics.ts';
import {
	createOutcomeEntry,
	createRowLocation,
	createUnmatchedEntries,
	createUnmeasuredEntry,
	isSameSize,
	joinNotes,
	matchByKey,
} from '../shared/comparison/entries.ts';
import type {ComparisonEntry, ComparisonVerdict} from '../shared/comparison/types.ts';
import {describeDefects} from './claims.ts';
import type {ConditionResult, IntegrityResult} from './schema.ts';

const getLocation = ({condition}: ConditionResult) => createRowLocation(`integrity ${condition}`);

function classifyStatusChange({status: before}: ConditionResult, {status: after}: ConditionResult): ComparisonVerdict {
	if (before === after) return 'same';
	if (after === 'fail' || (before === 'pass' && after === 'warning')) return 'worse';
	return before === 'unknown' || after === 'unknown' ? 'inconclusive' : 'better';
}

function compareCondition([before, after]: [ConditionResult, ConditionResult]): ComparisonEntry {
	if (before.status === 'unknown' && after.status === 'unknown')
		return createUnmeasuredEntry(getLocation(after), 'unknown in both runs');
	return createOutcomeEntry({
		...getLocation(after),
		metric: 'correct values',
		unit: 'share',
		before: computeRatio(before.correct, before.total),
		after: computeRatio(after.correct, after.total),
		verdict: classifyStatusChange(before, after),
		note: joinNotes(
			describeDefects(after.defects),
			after.reason,
			!isSameSize(before.context_tokens, after.context_tokens) &&
				`context ${formatTokens(before.context_tokens)} → ${formatTokens(after.context_tokens)} tokens`,
		),
	});
}

export function compareIntegrity(before: IntegrityResult, after: IntegrityResult): ComparisonEntry[] {
	const rows = matchByKey(before.integrity, after.integrity, row => row.condition);
	return [...rows.matched.map(compareCondition), ...createUnmatchedEntries(rows, getLocation)];
}
