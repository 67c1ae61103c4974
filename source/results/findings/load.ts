import {formatClockTime, formatCount, formatDuration, formatPercent, formatPlural} from '../../base/format.ts';
import type {BaseResult} from '../../schema/base-result.ts';
import type {Level} from '../../schema/level.ts';
import type {RequestRecord} from '../../schema/request.ts';
import {
	type FindingRule,
	formatSentence,
	getDeviceCacheAdvice,
	hasUndercounts,
	isLevelFinished,
} from '../../schema/rule.ts';
import {findStepKind} from '../../steps/all-kinds.ts';
import {type ClientPause, getPauseDuration} from '../client-load.ts';
import type {Result} from '../schema.ts';

const detectPreemptions: FindingRule<Result> = ({result, advice}) => {
	const isIntentionalOverload = (level: Level) =>
		level.role === 'probe' || findStepKind(level.kind)?.expectsRejections?.(result, level);
	const level = result.levels.find(level => level.preemptions && !isIntentionalOverload(level));
	if (!level) return null;
	return {
		code: 'preemptions',
		severity: 'warning',
		at: level,
		message: `The KV cache ran out during "${level.name}": the server preempted running requests ${formatPlural(level.preemptions ?? 0, 'time')}.`,
		advice: formatSentence(`run fewer requests at once, or ${getDeviceCacheAdvice(advice)}`),
	};
};

const detectOtherTraffic: FindingRule = ({result, advice}) => {
	const levels = result.levels.filter(level => level.other_traffic && isLevelFinished(level));
	// The evidence is a difference between the server's counters and its usage, which a false usage also explains.
	if (!levels[0] || hasUndercounts(result)) return null;
	const otherLevelsSuffix = levels.length > 1 ? ` and ${formatPlural(levels.length - 1, 'other level')}` : '';
	const isHitRateUnknown = result.server.cached_reporting === null;
	return {
		code: 'other_traffic',
		severity: 'warning',
		at: levels[0],
		message: `The server's counters show more than turnscope's ${formatPlural(levels[0].requests_planned, 'request')} during "${levels[0].name}"${otherLevelsSuffix}. Times include that load${isHitRateUnknown ? ', and the counters give no hit rate' : ''}.`,
		advice: `Measure while no one else uses the server.${isHitRateUnknown ? ` ${advice.reportCache}` : ''}`,
	};
};

const detectServerRestart: FindingRule = ({result}) => {
	const {restarts_s, restarts_left_out} = result.telemetry;
	// A watch lists its restarts as events.
	if (restarts_s.length === 0 || result.mode === 'watch') return null;
	const additionalRestarts = restarts_s.length + (restarts_left_out ?? 0) - 1;
	return {
		code: 'server_restarted',
		severity: 'warning',
		message: `The server restarted at ${formatClockTime(restarts_s[0])}${additionalRestarts > 0 ? ` and ${formatPlural(additionalRestarts, 'more time')}` : ''}, with an empty cache. Counter-based metrics exclude that interval.`,
		advice: "Look in the server's log for a crash, such as running out of memory.",
	};
};

/** Minimum fraction of throttled samples for a GPU to count as throttled. */
const minThrottledRatio = 0.05;

const detectGpuThrottling: FindingRule = ({result}) => {
	const samples = result.telemetry.gpu;
	const findThrottledSamples = (isCause: (cause: string) => boolean) =>
		samples.flatMap(sample => sample.gpus.find(gpu => gpu.throttle?.some(isCause)) ?? []);
	const nonPowerThrottled = findThrottledSamples(cause => cause !== 'power');
	const isNonPowerThrottling = nonPowerThrottled.length >= Math.max(1, samples.length * minThrottledRatio);
	const throttledSamples = isNonPowerThrottling ? nonPowerThrottled : findThrottledSamples(cause => cause === 'power');
	const gpu = throttledSamples.at(-1);
	if (!gpu || throttledSamples.length < samples.length * minThrottledRatio) return null;
	const state = isNonPowerThrottling
		? `${formatCount(gpu.temperature_c)} °C`
		: `${formatCount(gpu.power_w)} of ${formatCount(gpu.power_limit_w)} W`;
	return {
		code: 'gpu_throttled',
		// A busy GPU runs at its power limit by design.
		severity: isNonPowerThrottling ? 'warning' : 'info',
		message: `GPU ${gpu.index} was throttled in ${formatPercent(throttledSamples.length / samples.length)} of the samples (${gpu.throttle?.join(', ')}; ${state}).`,
		advice: isNonPowerThrottling
			? 'Check its cooling and its power supply.'
			: 'A higher power limit, if the card allows one, would be faster.',
	};
};

/**
 * The measuring thread is saturated if it reaches `utilization`, or if its delay reaches `p99Delay_ms` in 20% of its
 * seconds and it has at least `pauses` pauses.
 */
const saturationThresholds = {utilization: 0.8, p99Delay_ms: 100, pauses: 3};

function describeSaturation({client, levels}: BaseResult): string | null {
	const {
		peak_utilization,
		event_loop_delay_max_ms: maxDelay_ms,
		event_loop_delay_p99_ms: p99Delay_ms,
		pauses = [],
	} = client;
	if ((peak_utilization ?? 0) >= saturationThresholds.utilization)
		return `was busy ${formatPercent(peak_utilization)} of the time`;
	// The percentile can still decrease until the run ends.
	const isFrequentlyDelayed =
		levels.every(isLevelFinished) &&
		(p99Delay_ms ?? 0) >= saturationThresholds.p99Delay_ms &&
		pauses.length >= saturationThresholds.pauses;
	return isFrequentlyDelayed ? `lagged repeatedly, by up to ${formatCount(maxDelay_ms)} ms` : null;
}

const detectClientSaturation: FindingRule = ({result}) => {
	const symptom = describeSaturation(result);
	if (!symptom) return null;
	return {
		code: 'client_saturated',
		severity: 'warning',
		message: `turnscope's own measuring thread ${symptom}, so it limits the measurement: times are overestimated and rates underestimated.`,
		advice: 'Run fewer agents, or give turnscope a free CPU core.',
	};
};

/** Minimum pause duration for each severity. A pause of `warning` seconds can bias a level's means. */
const pauseThreshold_s = {info: 0.25, warning: 2};

/** Isolated pauses affect only the requests that were in flight. */
const detectClientPause: FindingRule = ({result}) => {
	if (describeSaturation(result)) return null;
	const pauses = (result.client.pauses ?? []).filter(pause => getPauseDuration(pause) >= pauseThreshold_s.info);
	if (pauses.length === 0) return null;
	const overlapsPause = ({sent_s, e2e_s}: RequestRecord, {from_s, to_s}: ClientPause) =>
		e2e_s !== null && sent_s < to_s && sent_s + e2e_s > from_s;
	const affectedRequests = result.requests.filter(request => pauses.some(pause => overlapsPause(request, pause)));
	const longestPause = pauses.find(pause => affectedRequests.some(request => overlapsPause(request, pause)));
	const firstAffected = longestPause && affectedRequests.find(request => overlapsPause(request, longestPause));
	if (!longestPause || !firstAffected) return null;
	const otherPausesSuffix = pauses.length > 1 ? `, and ${formatPlural(pauses.length - 1, 'more time')}` : '';
	return {
		code: 'client_paused',
		severity: getPauseDuration(longestPause) >= pauseThreshold_s.warning ? 'warning' : 'info',
		at: {step: firstAffected.step, name: firstAffected.level},
		message: `turnscope was blocked for ${formatDuration(getPauseDuration(longestPause))} at ${formatClockTime(longestPause.from_s)}, in "${firstAffected.level}"${otherPausesSuffix}. The times of ${formatCount(affectedRequests.length)} of ${formatPlural(result.requests.length, 'request')} may be too high by as much; no other was affected.`,
		advice: 'If those requests matter, run it again while this machine is otherwise idle.',
	};
};

export const loadRules = [
	detectPreemptions,
	detectOtherTraffic,
	detectServerRestart,
	detectGpuThrottling,
	detectClientSaturation,
	detectClientPause,
];
