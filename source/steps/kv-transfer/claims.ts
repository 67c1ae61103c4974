import {formatCount, formatDuration, formatNumber, formatPlural, formatTokens} from '../../base/format.ts';
import {type Claim, type ClaimStatus, createClaim} from '../../schema/claims.ts';
import {findMaxBy, formatSentence} from '../../schema/rule.ts';
import type {KvSummary, KvTransferResult} from './schema.ts';

/** Whether transferring the blocks takes longer than computing them. */
export const isSlowerThanPrefill = (size: KvSummary): boolean => (size.speedup ?? 1) < 1;

/** States how many transfers are verified, and how the largest transfer compares with recomputing the prompt. */
export function buildTransferClaims({raw, summary}: KvTransferResult['kv_transfers'][number]): Claim[] {
	if (raw.length === 0) return [];
	const countByOutcome = (ok: boolean | null) => raw.filter(row => row.ok === ok).length;
	const counts = {observed: countByOutcome(false), total: raw.length};
	const totalText = formatPlural(raw.length, 'KV transfer');
	const largestSize = findMaxBy(summary, size => (size.transfer_s_p50 === null ? null : size.input_tokens));
	if (!largestSize) return [createClaim('kv_transfer', 'fail', `None of ${totalText} arrived.`, counts)];
	const unverifiedCount = countByOutcome(null);
	const bandwidth = largestSize.gb_per_s === null ? '' : ` (${formatNumber(largestSize.gb_per_s)} GB/s)`;
	const countText = `${formatCount(countByOutcome(true))} of ${totalText} proven${unverifiedCount ? ` and ${formatCount(unverifiedCount)} unknown` : ''}`;
	const speedText = `${formatTokens(largestSize.input_tokens)} tokens take ${formatDuration(largestSize.transfer_s_p50)} to pull${bandwidth}, against ${formatDuration(largestSize.prefill_s_p50)} to compute`;
	const getStatus = (): ClaimStatus => {
		if (counts.observed > 0) return 'fail';
		if (isSlowerThanPrefill(largestSize)) return 'warning';
		return unverifiedCount > 0 ? 'unknown' : 'pass';
	};
	return [createClaim('kv_transfer', getStatus(), formatSentence(`${countText}; ${speedText}`), counts)];
}
