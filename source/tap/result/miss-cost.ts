import {formatCount, formatLongDuration, formatPlural, formatTokens} from '../../base/format.ts';
import type {MissCause} from '../../schema/miss.ts';
import type {MissCost, Tap, TapCause} from '../../schema/tap.ts';

/** Over days, any cause accumulates seconds, so a warning also needs this fraction of the total TTFT. */
const minWarningRatio = 0.02;
/** A cause is significant from either cost. */
const significantCost = {seconds: 1, tokens: 1000};

/** Returns null for a cause that is not worth a finding. */
export function getCauseSeverity(
	{expected, lost_s, lost_tokens}: TapCause,
	{waited_s}: Tap,
): 'warning' | 'info' | null {
	if (expected) return null;
	const hasManyTokens = lost_tokens >= significantCost.tokens;
	if (lost_s === null) return hasManyTokens ? 'warning' : null;
	const isLong = lost_s >= significantCost.seconds;
	if (lost_s >= (waited_s ?? 0) * minWarningRatio) return isLong || hasManyTokens ? 'warning' : null;
	return isLong ? 'info' : null;
}

/**
 * Formats, for example, "11 of 40 turns were recomputed, which cost 3:10". The text differs if the cost covers only
 * some of the tap's misses.
 */
export function describeMissCost(
	{misses, lost_s, lost_tokens, estimated}: MissCost,
	{requests, misses: allMisses}: Tap,
): string {
	const durationText = lost_s !== null && formatLongDuration(lost_s);
	const cost = `${estimated ? 'an estimated ' : ''}${durationText || `${formatTokens(lost_tokens)} tokens`}`;
	if (misses < allMisses)
		return `One cause explains ${formatCount(misses)} of the ${formatCount(allMisses)} turns that were recomputed, and cost ${cost}`;
	return `${formatCount(misses)} of ${formatPlural(requests, 'turn')} ${misses === 1 ? 'was' : 'were'} recomputed, which cost ${cost}`;
}

const causeLabels: Record<MissCause, string> = {
	system_changed: 'system text changed',
	tools_changed: 'tools changed',
	history_edited: 'history edited',
	compaction: 'compaction',
	template_rewrote: 'template rewrote it',
	evicted: 'evicted',
	checkpoint: 'coarse checkpoint',
	other_replica: 'other replica',
	cache_off: 'cache off',
	unknown: 'unknown',
};

export const getCauseLabel = (cause: MissCause): string => causeLabels[cause];
