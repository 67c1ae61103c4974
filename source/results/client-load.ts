import {computeMax, computePercentile, computeRatio} from '../base/statistics.ts';
import type {ClientLoad, ClientSample} from '../schema/telemetry.ts';

/** The percentile is computed over a uniform sample of at most this many delays. */
const maxDelaySamples = 4096;

/** A timer delay of at least this length means that the thread was blocked. The longest such pauses are retained. */
const minPause_ms = 100;
const maxPauses = 100;

export type ClientPause = NonNullable<ClientLoad['pauses']>[number];

export const getPauseDuration = ({from_s, to_s}: ClientPause): number => to_s - from_s;

/** Tracks turnscope's own load. Event-loop delay and utilisation count only while a level runs. */
export function createClientLoadTracker() {
	let delays_ms: number[] = [];
	let samplesPerDelay = 1;
	let sampleCount = 0;
	let lastUtilization: number | null = null;
	let peak_utilization: number | null = null;
	let delay_max_ms: number | null = null;
	let latestSample: ClientSample | undefined;
	let peak_rss_mib: number | null = null;
	let pauses: ClientPause[] = [];
	let summary: ClientLoad | undefined;

	function addLevelSample(sample: ClientSample): void {
		// Saturation requires two consecutive busy seconds; a single one, such as the first of a level, does not count.
		if (lastUtilization !== null)
			peak_utilization = computeMax([peak_utilization, Math.min(lastUtilization, sample.utilization)]);
		lastUtilization = sample.utilization;
		delay_max_ms = computeMax([delay_max_ms, sample.delay_max_ms]);
		if (sample.delay_max_ms >= minPause_ms) {
			const pause = {from_s: sample.t_s - sample.delay_max_ms / 1000, to_s: sample.t_s};
			pauses = [...pauses, pause].sort((a, b) => getPauseDuration(b) - getPauseDuration(a)).slice(0, maxPauses);
		}
		if (sampleCount++ % samplesPerDelay === 0) delays_ms.push(sample.delay_max_ms);
		if (delays_ms.length <= maxDelaySamples) return;
		delays_ms = delays_ms.filter((_, index) => index % 2 === 0);
		samplesPerDelay *= 2;
	}

	return {
		add(sample: ClientSample, isInLevel: boolean) {
			latestSample = sample;
			peak_rss_mib = computeMax([peak_rss_mib, sample.rss_mib]);
			if (isInLevel) addLevelSample(sample);
			summary = undefined;
		},
		getSummary(): ClientLoad {
			summary ??= {
				cpu_s: latestSample?.cpu_s ?? null,
				cpu_share: computeRatio(latestSample?.cpu_s, latestSample?.t_s),
				peak_rss_mib,
				peak_utilization,
				// Each sample is the maximum of 20 ticks, so the samples' 80th percentile approximates the ticks' 99th.
				event_loop_delay_p99_ms: computePercentile(delays_ms, 0.8),
				event_loop_delay_max_ms: delay_max_ms,
				...(pauses.length > 0 && {pauses}),
			};
			return summary;
		},
	};
}
