import {formatCount, formatPlural} from '../../base/format.ts';
import type {BaseResult} from '../../schema/base-result.ts';
import {type Claim, createClaim} from '../../schema/claims.ts';
import {getDefectSeverity, tallyResponses} from '../findings/responses.ts';

/** Returns no claim if no response was inspected. */
export function buildTextClaims(result: BaseResult): Claim[] {
	const tally = tallyResponses(result);
	const {inspected: total, degenerate: observed} = tally;
	if (total === 0) return [];
	const severity = getDefectSeverity(tally, result);
	const finding =
		result.findings.find(({code}) => code === 'degenerate_text') ??
		result.findings.find(({code}) => code === 'integrity_failed');
	if (severity === 'info' || !finding) {
		const detail = `${formatCount(total - observed)} of ${formatPlural(total, 'response')} had no degenerate text.`;
		return [createClaim('text', 'pass', detail, {observed, total})];
	}
	const status = severity === 'error' ? 'fail' : 'warning';
	return [createClaim('text', status, finding.message, {observed, total, fix: finding.advice})];
}
