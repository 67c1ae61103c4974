import {formatCount, formatDuration, formatPercent, formatPlural} from '../../../base/format.ts';
import type {FindingRule} from '../../../schema/rule.ts';
import type {LoopResult} from '../schema.ts';
import {formatAgentCount, getWarmLevels, type WarmLevel} from '../warm-levels.ts';

/** Minimum fraction of a level's duration with waiting requests. It is higher if all agents once ran concurrently. */
const minWaitingRatio = {standard: 0.5, afterFullConcurrency: 0.75};
/** Minimum fraction of a level's duration at peak stream count to indicate a concurrency limit. */
const minRatioAtPeak = 0.3;

/** Describes the evidence that a level's agents queued behind each other; null if there is none. */
function describeQueueEvidence({level, summary}: WarmLevel, slots: number | null): string | null {
	const {peak_decoding: peak, peak_decoding_share, waiting_share, peak_waiting} = summary;
	if (level.agents === 1 || level.status === 'running' || level.per_turn.length === 0 || level.turns_ok < level.agents)
		return null;
	if (peak !== null && peak >= level.agents)
		return (waiting_share ?? 0) >= minWaitingRatio.afterFullConcurrency
			? formatWaiting(waiting_share, peak_waiting)
			: null;
	// More concurrent streams than `slots` refute that count.
	if (slots !== null && slots < level.agents && (peak ?? 0) <= slots && peak_waiting !== 0)
		return `the server has ${formatPlural(slots, 'slot')}`;
	if ((waiting_share ?? 0) >= minWaitingRatio.standard) return formatWaiting(waiting_share, peak_waiting);
	// Without a waiting-requests gauge, a sustained peak stream count indicates the slot count. Agent think time would
	// look the same.
	const isCapped = waiting_share === null && peak !== null && (peak_decoding_share ?? 0) >= minRatioAtPeak;
	return isCapped ? `at most ${formatCount(peak)} decoded at a time` : null;
}

const formatWaiting = (waitingRatio: number | null, peakWaiting: number | null) =>
	`requests waited for ${formatPercent(waitingRatio)} of the time, up to ${formatCount(peakWaiting)} at once`;

export const detectQueueing: FindingRule<LoopResult> = ({result, advice}) => {
	for (const warmLevel of getWarmLevels(result)) {
		const evidenceText = describeQueueEvidence(warmLevel, result.server.slots);
		if (!evidenceText) continue;
		const {level, summary, singleAgentLevel} = warmLevel;
		const baselineText = singleAgentLevel?.ttft_mean_s
			? `, against ${formatDuration(singleAgentLevel.ttft_mean_s)} alone`
			: '';
		return {
			code: 'queueing',
			severity: 'warning',
			at: summary,
			message: `${formatAgentCount(level)} queue: ${evidenceText}. Mean TTFT is ${formatDuration(level.ttft_mean_s)}${baselineText}.`,
			advice: `Run fewer agents, or ${level.overflow_turn === null ? advice.growSlots : advice.growPool}.`,
		};
	}
	return null;
};
