import {formatCount, formatPlural, formatTokens} from '../../base/format.ts';
import {type Claim, createClaim, createUnknownClaim} from '../../schema/claims.ts';
import {formatSentence} from '../../schema/rule.ts';
import {computeRetrievalLimit} from './findings.ts';
import type {Needle} from './schema.ts';

/** States the longest context that passed, and the first that failed. */
export function buildNeedleClaims(needles: Needle[]): Claim[] {
	if (needles.length === 0) return [];
	const sentNeedles = needles.filter(({status}) => status !== 'SKIPPED');
	if (sentNeedles.length === 0) return [createUnknownClaim('recall', 'No needle test was sent.')];
	const {minFailedContext, maxPassedContext} = computeRetrievalLimit(sentNeedles);
	const countByStatus = (status: Needle['status']) => sentNeedles.filter(needle => needle.status === status).length;
	const total = sentNeedles.length;
	const counts = {observed: total - countByStatus('PASS'), total};
	const formatRatio = (status: Needle['status']) =>
		`${formatCount(countByStatus(status))} of ${formatPlural(total, 'needle test')}`;
	const limitText = maxPassedContext === null ? '' : ` up to ${formatTokens(maxPassedContext)} tokens`;
	if (minFailedContext !== null) {
		const passedText = limitText && `finds all codes${limitText}, and `;
		const detail = `${formatRatio('FAIL')} failed: the model ${passedText}misses a code at ${formatTokens(minFailedContext)}.`;
		return [createClaim('recall', 'fail', detail, counts)];
	}
	const undecidedText = counts.observed > 0 ? `; ${formatCount(counts.observed)} had no usable answer` : '';
	const detail = formatSentence(`${formatRatio('PASS')} passed${limitText && `,${limitText}`}${undecidedText}`);
	return [createClaim('recall', counts.observed > 0 ? 'warning' : 'pass', detail, counts)];
}
