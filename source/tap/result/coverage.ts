/** How much of a tap's traffic its figures cover. */
import {formatCount, formatPlural} from '../../base/format.ts';
import {computeSum} from '../../base/statistics.ts';
import type {Tap} from '../../schema/tap.ts';

/** The hit rate represents the traffic if at least this fraction of the responses has a cached token count. */
const minCountedRatio = 0.9;

export const countSucceeded = (tap: Tap): number => tap.requests - tap.requests_failed - tap.requests_aborted;

export const countUnmeasured = (tap: Tap): number => computeSum(Object.values(tap.unmeasured)) ?? 0;

export const describeUnmeasured = (tap: Tap): string =>
	`${formatPlural(countUnmeasured(tap), 'request')} passed through without being measured`;

/** Returns null if enough responses have a cached token count. */
export function describeCountGap(tap: Tap): string | null {
	const succeededCount = countSucceeded(tap);
	const countedCount = tap.hit_rate === null ? 0 : (tap.requests_counted ?? succeededCount);
	if (countedCount >= succeededCount * minCountedRatio) return null;
	return `Cache hits are unknown for ${formatCount(succeededCount - countedCount)} of ${formatPlural(succeededCount, 'turn')}`;
}
