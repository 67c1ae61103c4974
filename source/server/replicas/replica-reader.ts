import type {HttpClient} from '../../api/http/http.ts';
import {UserError} from '../../base/errors.ts';
import {getStringByPath} from '../../base/json.ts';
import {computeRatio} from '../../base/statistics.ts';
import {findEntryByName, getModelEntries} from '../../engines/model-list.ts';
import {openai} from '../../engines/openai.ts';
import type {Replica, ReplicaSample} from '../../schema/replicas.ts';
import type {Advice, Server} from '../../schema/server.ts';
import type {ServerMetrics, ServerSample} from '../../schema/telemetry.ts';
import {CounterAccumulator} from '../analysis/counter-accumulator.ts';
import {hasCounterReset, hasRepeatedLookups} from '../analysis/counters.ts';
import {EndpointScraper, outageFailureThreshold} from '../endpoint-scraper.ts';
import {identifyServer, type ServerIdentity} from '../identify.ts';
import {ServerSession, type ServerSessionOptions} from '../session.ts';
import type {ReplicaEndpoint} from './members.ts';

const timeout_s = 3;

/** Delay before retrying a replica whose metrics cannot be read. */
const retryDelay_s = {failing: 2, absent: 30};

function computeHitRate({hit_tokens_total, queried_tokens_total, prompt_tokens_total}: ServerMetrics): number | null {
	const isRecounted = hasRepeatedLookups(queried_tokens_total, prompt_tokens_total || null);
	return isRecounted ? null : computeRatio(hit_tokens_total, queried_tokens_total || prompt_tokens_total);
}

/** Scrapes one replica and adds its counter deltas to the cluster totals. Sends no generation request. */
export class ReplicaReader {
	/** The properties that the replica last reported. */
	serverInfo: Server | null = null;
	advice: Advice | null = null;
	/** The latest sample; null unless the replica is up. */
	latest: ServerSample | null = null;
	#scraper: EndpointScraper | null = null;
	#sampleBeforeOutage: ServerSample | null = null;
	#failure: {error: string; isAbsent: boolean} | null = null;
	#restarts = 0;
	#outages = 0;
	#retry_s = 0;
	readonly #replicaTotals = new CounterAccumulator();

	constructor(
		public member: ReplicaEndpoint,
		readonly options: ServerSessionOptions,
		readonly clusterTotals: CounterAccumulator,
	) {}

	/** Identifies the replica and takes a first sample, unless it is already up or the retry delay has not elapsed. */
	async open(): Promise<void> {
		const {http} = this.member;
		if (!http || this.latest || http.clock.now() < this.#retry_s) return;
		this.#retry_s = Number.POSITIVE_INFINITY;
		await this.#connect({...http, get: (path, options) => http.get(path, {timeout_s, ...options})});
		this.#retry_s = http.clock.now() + (this.#failure?.isAbsent ? retryDelay_s.absent : retryDelay_s.failing);
	}

	/**
	 * Scrapes a replica that is up. Returns false if the scrape failed but the replica may only be busy, so the aggregate
	 * sample must be deferred.
	 */
	async read(): Promise<boolean> {
		const scraper = this.#scraper;
		if (!scraper || !this.latest) return true;
		const previousRestarts = this.#restarts;
		if (await this.#takeSample(scraper)) {
			// A restarted replica may have different settings.
			if (this.#restarts > previousRestarts) await scraper.session.refreshServerInfo();
			return true;
		}
		const {server, http} = scraper.session;
		if (http.signal.aborted || (!server.metrics_mixed && scraper.consecutiveFailures < outageFailureThreshold))
			return false;
		if (!server.metrics_mixed) this.#outages++;
		this.#recordFailure(scraper);
		this.#sampleBeforeOutage = this.latest;
		this.latest = null;
		return true;
	}

	getState(url: string): Replica {
		const {pool_tokens = null, slots = null, window: contextLength = null, version = null} = this.serverInfo ?? {};
		const error = this.#failure?.error ?? null;
		const status = this.#getStatus();
		return {
			url,
			status,
			error,
			version,
			pool_tokens,
			slots,
			window: contextLength,
			restarts: this.#restarts,
			outages: this.#outages,
		};
	}

	getMetrics(url: string): ReplicaSample {
		const {totals} = this.#replicaTotals;
		const {running = null, waiting = null, kv_usage = null} = this.latest ?? {};
		return {
			url,
			requests: totals.ttft_count_total,
			prompt_tokens: totals.prompt_tokens_total,
			output_tokens: totals.output_tokens_total,
			hit_rate: computeHitRate(totals),
			ttft_mean_s: computeRatio(totals.ttft_s_total, totals.ttft_count_total),
			decode_tok_s: computeRatio(totals.decode_tokens_total, totals.decode_s_total),
			preemptions: totals.preemptions_total,
			running,
			waiting,
			kv_usage,
		};
	}

	#getStatus(): Replica['status'] {
		if (this.latest) return 'up';
		if (this.#failure?.isAbsent) return 'no_metrics';
		if (this.serverInfo || this.member.isDown) return 'down';
		return this.member.http ? 'unreachable' : 'not_followed';
	}

	async #connect(http: HttpClient): Promise<void> {
		const identity = await this.#identify(http);
		if (typeof identity === 'string') {
			if (!http.signal.aborted) this.#failure = {error: identity, isAbsent: false};
			return;
		}
		const session = new ServerSession(identity, this.options);
		await session.refreshServerInfo();
		const scraper = new EndpointScraper(session, this.member.metricsClient);
		this.#scraper = scraper;
		// Retry once, since a single scrape may fail transiently.
		if (
			(await this.#takeSample(scraper)) ||
			(scraper.failure?.cause === 'refused' && (await this.#takeSample(scraper)))
		)
			return;
		if (http.signal.aborted) return;
		this.#recordFailure(scraper);
		if (this.#failure?.isAbsent) this.serverInfo = session.server;
	}

	/** Returns the replica's identity, or an error message. */
	async #identify(http: HttpClient): Promise<ServerIdentity | string> {
		const {model, isExplicit} = this.member;
		const {status, json, headers, error} = await http.get(`${http.address.api}/models`);
		if (status === null) return error ?? 'no response';
		const entries = getModelEntries(json);
		const entry = findEntryByName(entries, model) ?? (isExplicit ? entries[0] : undefined);
		if (entries.length > 0 && !entry) return 'another model is served at that address';
		try {
			if (entry) return await identifyServer(http, getStringByPath(entry, 'id') ?? model);
		} catch (thrown) {
			if (!(thrown instanceof UserError)) throw thrown;
		}
		// An engine that requires an API key still exposes its metrics, whose names identify the engine.
		return {engine: openai, simulated: false, listing: {http, headers, entry, entries, model, mayLoadModel: false}};
	}

	/** Counter deltas across a restart or an outage are unknown and count as zero. */
	async #takeSample(scraper: EndpointScraper): Promise<boolean> {
		const {samples, advice} = await scraper.read();
		this.advice = advice ?? this.advice;
		if (!scraper.hasMetrics || samples.length === 0) return false;
		for (const sample of samples) {
			const previousSample = this.latest ?? this.#sampleBeforeOutage;
			const hasRestarted = previousSample !== null && hasCounterReset(previousSample, sample);
			if (hasRestarted) this.#restarts++;
			const baseline = this.latest && !hasRestarted ? this.latest : sample;
			this.#replicaTotals.add(baseline, sample);
			this.clusterTotals.add(baseline, sample);
			this.latest = sample;
		}
		this.serverInfo = scraper.session.server;
		this.#failure = null;
		return true;
	}

	#recordFailure({session, failure}: EndpointScraper): void {
		this.#failure = session.server.metrics_mixed
			? {error: 'several workers respond there in turn', isAbsent: true}
			: {
					error: failure?.error ?? 'no response',
					isAbsent: failure?.cause === 'absent' || failure?.cause === 'unloaded',
				};
	}
}
