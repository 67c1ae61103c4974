import {
	computeMax,
	computeMean,
	computeMedian,
	computeMin,
	computePercentile,
	computeRatio,
} from '../../base/statistics.ts';
import type {KvRow, KvSummary} from './schema.ts';

/** Transfer bandwidth in GB/s, where 1 GB is 10^9 bytes. */
export const computeTransferGbPerS = (
	tokens: number,
	kvBytesPerToken: number | null,
	seconds: number | null,
): number | null => (kvBytesPerToken === null ? null : computeRatio((tokens * kvBytesPerToken) / 1e9, seconds));

/**
 * Returns one summary per prompt size. Only rows with `ok: false` are excluded from the durations; unverified rows are
 * included.
 */
export const summarizeTransfers = (rows: readonly KvRow[], kvBytesPerToken: number | null): KvSummary[] =>
	[...Map.groupBy(rows, row => row.input_tokens)].map(([tokens, group]) => {
		const timedRows = group.filter(row => row.ok !== false);
		const transferDurations = timedRows.map(row => row.t_transfer_s);
		const transfer_s = computeMedian(transferDurations);
		const prefill_s = computeMedian(timedRows.map(row => row.t_prefill_s));
		return {
			input_tokens: tokens,
			n_ok: timedRows.filter(row => row.ok).length,
			n_unknown: timedRows.filter(row => row.ok === null).length,
			n_failed: group.length - timedRows.length,
			transfer_s_mean: computeMean(transferDurations),
			transfer_s_p50: transfer_s,
			transfer_s_p90: computePercentile(transferDurations, 0.9),
			transfer_s_min: computeMin(transferDurations),
			transfer_s_max: computeMax(transferDurations),
			prefill_s_p50: prefill_s,
			followup_s_p50: computeMedian(timedRows.map(row => row.t_followup_s)),
			gb_per_s: computeTransferGbPerS(tokens, kvBytesPerToken, transfer_s),
			speedup: computeRatio(prefill_s, transfer_s),
		};
	});
