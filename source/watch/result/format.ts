import {formatCount, formatDuration, formatPercent, formatTokenRate, unknownPlaceholder} from '../../base/format.ts';
import type {BucketBounds} from '../../schema/watch.ts';

const formatShortNumber = (value: number) => String(Number(value.toPrecision(3)));

/** Formats a percentile as the bucket that contains it: `≤ 10 ms`, `100–250 ms`, `0.75–1 s` or `> 80 s`. */
export function formatBucketBounds(bounds: BucketBounds | null | undefined): string {
	if (!bounds) return unknownPlaceholder;
	const {above_s, up_to_s} = bounds;
	const isSubsecond = (up_to_s ?? above_s) < 1;
	const formatScaled = (value_s: number) => formatShortNumber(isSubsecond ? value_s * 1000 : value_s);
	const unit = isSubsecond ? 'ms' : 's';
	if (up_to_s === null) return `> ${formatScaled(above_s)} ${unit}`;
	return above_s <= 0
		? `≤ ${formatScaled(up_to_s)} ${unit}`
		: `${formatScaled(above_s)}–${formatScaled(up_to_s)} ${unit}`;
}

/**
 * Formats a duration so that it cannot be mistaken for a time of day: `42 s`, `5 min 3 s`, `2 h 10 min` or `3 d 4 h`.
 */
export function formatElapsedTime(duration_s: number): string {
	const totalSeconds = Math.max(0, Math.round(duration_s));
	const parts = [
		{amount: Math.floor(totalSeconds / 86_400), unit: 'd'},
		{amount: Math.floor(totalSeconds / 3600) % 24, unit: 'h'},
		{amount: Math.floor(totalSeconds / 60) % 60, unit: 'min'},
		{amount: totalSeconds % 60, unit: 's'},
	];
	const firstNonZeroIndex = parts.findIndex(({amount}) => amount > 0);
	const visibleParts = parts.slice(firstNonZeroIndex, firstNonZeroIndex + 2).filter(({amount}) => amount > 0);
	return visibleParts.map(({amount, unit}) => `${amount} ${unit}`).join(' ') || '0 s';
}

const formatTokenCount = (value: number) => `${formatCount(value)} tokens`;

const requirementFormatters: Record<string, (limit: number) => string> = {
	ttft_s: limit => `TTFT p95 at most ${formatDuration(limit)}`,
	stall_s: limit => `no stalls over ${formatDuration(limit)}`,
	decode_tok_s: limit => `decode at least ${formatTokenRate(limit)}`,
	hit_rate: limit => `cache hits at least ${formatPercent(limit)}`,
	window: limit => `a context length of at least ${formatTokenCount(limit)}`,
	pool_tokens: limit => `a KV cache of at least ${formatTokenCount(limit)}`,
};

export const formatRequirement = ({key, limit}: {key: string; limit: number}): string =>
	Object.hasOwn(requirementFormatters, key) ? (requirementFormatters[key]?.(limit) ?? '') : `${key}=${limit}`;
