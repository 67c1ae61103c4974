import {kvCacheThresholds} from '../schema/kv-cache-thresholds.ts';
import type {ServerSample} from '../schema/telemetry.ts';
import {computeCounterDelta, hasCounterReset} from '../server/analysis/counters.ts';
import type {MetricsMonitor} from '../server/monitor.ts';
import {countPromptTokens, createPromptRenderFunction, type RenderPromptFunction} from '../server/render.ts';
import type {EngineAdvice} from './misses/fixes.ts';

/** The KV cache counts as full for this long after its usage reached `evictionCertain` or a request was preempted. */
const kvCacheFullDuration_s = 300;

/**
 * The measuring side's view of the server behind a tap, which may be undiscovered at first and may be replaced later.
 */
export class TapUpstreamServer {
	onCacheCleared = () => {};
	onReplaced = () => {};
	#monitor: MetricsMonitor;
	#render: RenderPromptFunction | null = null;
	#latestSample: ServerSample | null = null;
	#lastFull_s = Number.NEGATIVE_INFINITY;

	constructor(monitor: MetricsMonitor) {
		this.#monitor = monitor;
	}

	setMonitor(monitor: MetricsMonitor): void {
		if (this.info.model) this.onReplaced();
		this.#monitor = monitor;
		this.#render = createPromptRenderFunction(monitor.session.http, monitor.session.server);
		this.#latestSample = null;
	}

	get info() {
		return this.#monitor.session.server;
	}

	get engine(): EngineAdvice {
		return {id: this.info.engine, version: this.info.version, advice: this.#monitor.advice};
	}

	/** Never false: the usage gauge excludes the cached prompts of finished requests, which may fill the remainder. */
	get isKvCacheFull(): true | null {
		return this.#monitor.clock.now() - this.#lastFull_s < kvCacheFullDuration_s || null;
	}

	render: RenderPromptFunction = async request => (await this.#render?.(request)) ?? null;

	get advice() {
		return this.#monitor.advice;
	}

	countPromptTokens(request: Parameters<typeof countPromptTokens>[2]): Promise<number | null> {
		return countPromptTokens(this.#monitor.session.http, this.info, request);
	}

	recordCacheHit(): void {
		if (!this.info.prefix_caching) this.#monitor.session.updateServerInfo({prefix_caching: true});
	}

	recordSample(sample: ServerSample): void {
		const previousSample = this.#latestSample ?? sample;
		this.#latestSample = sample;
		if (hasCounterReset(previousSample, sample)) this.onCacheCleared();
		else if (
			(sample.kv_usage ?? 0) >= kvCacheThresholds.evictionCertain ||
			computeCounterDelta(previousSample, sample, 'preemptions_total')
		)
			this.#lastFull_s = sample.t_s;
	}
}
