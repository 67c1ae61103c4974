import {type Clock, sleep} from '../base/clock.ts';
import {UserError} from '../base/errors.ts';
import type {MetricsRecord} from '../schema/records.ts';
import type {Advice} from '../schema/server.ts';
import type {ServerSample} from '../schema/telemetry.ts';
import {computePromptTokenDelta} from './analysis/counters.ts';
import {hasMetricsForAllReplicas} from './analysis/replicas.ts';
import {EndpointScraper, maxImmediateRetries, type ScrapeResult} from './endpoint-scraper.ts';
import {ReplicaSet} from './replicas/replica-set.ts';
import type {FailedScrape} from './scrape.ts';
import type {ServerSession} from './session.ts';
import type {MetricsAddresses} from './target.ts';

/** Maximum time to wait for a server's counters to include a finished request. */
const maxCounterLag_s = 2;
const counterPollInterval_s = 0.05;

/** After this many catch-up timeouts, the monitor stops waiting for the counters. */
const maxCatchUpTimeouts = 2;

/** A single scrape may fail transiently, and the preceding requests would then be attributed to other clients. */
const maxScrapeAttempts = 4;

const createMetricsUrlError = (location: string) =>
	new UserError(`No engine's metrics at ${location}. Check --metrics-url, or leave it out.`);

/** Scrapes a server's metrics on demand, from one endpoint or from each replica, and emits the samples. */
export class MetricsMonitor {
	latest: ServerSample | null = null;
	advice: Advice;
	readonly clock: Clock;
	/**
	 * Set by a watch. Called before emitting a sample that may come from a different server; the sample is dropped if it
	 * resolves to true. While it is set, mixed metrics are still scraped, since the other workers may be removed.
	 */
	isReplaced: (() => Promise<boolean>) | null = null;
	#listener: (record: MetricsRecord) => void = () => {};
	/** The records emitted by the latest call of `sample`. */
	#recentRecords: MetricsRecord[] = [];
	readonly #scraper: EndpointScraper;
	readonly #replicas: ReplicaSet | null;
	#queue: Promise<unknown> = Promise.resolve();
	#nextSample: Promise<ServerSample | null> | null = null;
	#lastRequest_s = Number.NEGATIVE_INFINITY;
	#catchUpTimeouts = 0;
	#baseline: {sample: ServerSample | null; promptTokens: number} = {sample: null, promptTokens: 0};

	constructor(
		readonly session: ServerSession,
		readonly addresses: MetricsAddresses | null = null,
	) {
		this.advice = session.engine.advice;
		this.clock = session.http.clock;
		this.#scraper = new EndpointScraper(session, addresses?.explicitClients[0] ?? null);
		const mayHaveReplicas = addresses && (addresses.explicitClients.length > 1 || session.engine.listWorkers);
		this.#replicas = mayHaveReplicas ? new ReplicaSet(session, addresses) : null;
	}

	/** Detects which metrics the server offers. A run continues without metrics, unless --metrics-url is wrong. */
	async open(): Promise<void> {
		const scraper = this.#scraper;
		let sample = await this.sample();
		const isTransientFailure = () => scraper.failure?.cause === 'refused' || scraper.failure?.cause === 'unreachable';
		while (!scraper.hasMetrics && isTransientFailure() && scraper.consecutiveFailures < maxScrapeAttempts)
			sample = await this.sample();
		this.#baseline = {sample, promptTokens: this.session.promptTokens};
		const failure = scraper.hasMetrics ? null : scraper.failure;
		if (scraper.metricsClient && (failure?.cause === 'absent' || failure?.cause === 'unreachable')) {
			const {origin, path} = scraper.metricsClient.address;
			throw createMetricsUrlError(`${origin}${path} (${failure.error})`);
		}
		const {replicas} = this.session.server;
		if (scraper.metricsClient && replicas.length > 0 && replicas.every(({status}) => status !== 'up')) {
			throw createMetricsUrlError(replicas.flatMap(({url, error}) => (error ? `${url} (${error})` : [])).join(' or '));
		}
	}

	/** Passes the most recent records to `listener`, followed by all future records. */
	subscribe(listener: (record: MetricsRecord) => void): void {
		this.#listener = listener;
		for (const record of this.#recentRecords) listener(record);
	}

	/**
	 * Resolves to a sample whose scrape starts after this call. Scrapes never overlap, and concurrent callers share one.
	 */
	sample(): Promise<ServerSample | null> {
		this.#nextSample ??= this.#queue.then(() => {
			this.#nextSample = null;
			this.#lastRequest_s = this.clock.now();
			return this.#read();
		});
		this.#queue = this.#nextSample;
		return this.#nextSample;
	}

	sampleIfOlderThan(age_s: number): void {
		if (this.clock.now() - this.#lastRequest_s >= age_s) this.sample();
	}

	/** Resolves when no scrape is in progress. */
	async waitUntilIdle(): Promise<void> {
		await this.#queue;
	}

	/** The error of the latest scrape, or null if it succeeded or the server has replicas. */
	get failure(): FailedScrape | null {
		return this.#scraper.failure;
	}

	/** Whether hit rates must be derived from the server's counters. */
	get usesCountersForHitRate(): boolean {
		const {server} = this.session;
		const hasCounter = typeof this.latest?.hit_tokens_total === 'number' && hasMetricsForAllReplicas(server);
		return server.cached_reporting === null && hasCounter;
	}

	/**
	 * Waits for a sample that includes every request that has succeeded so far, since some servers update their counters
	 * late.
	 */
	async waitForCounters(signal: AbortSignal): Promise<void> {
		if (signal.aborted) return;
		// An endpoint that failed initially may have recovered, and a level needs a baseline sample from before its first
		// request.
		const {hasMetrics, failure, consecutiveFailures: failureCount} = this.#scraper;
		const mayHaveRecovered = !hasMetrics && failure?.cause === 'refused';
		if (!this.latest && mayHaveRecovered && failureCount < maxImmediateRetries) await this.sample();
		if (!this.latest) return;
		const baseline = this.#baseline;
		const sentTokens = this.session.promptTokens - baseline.promptTokens;
		const deadline_s = this.clock.now() + maxCounterLag_s;
		let failures = 0;
		const hasCaughtUp = (sample: ServerSample | null) => {
			if (!sample && ++failures < maxScrapeAttempts && this.clock.now() < deadline_s && !signal.aborted) return false;
			this.#baseline = {sample, promptTokens: this.session.promptTokens};
			const countedPromptTokens = sample && baseline.sample && computePromptTokenDelta(baseline.sample, sample);
			return countedPromptTokens === null || countedPromptTokens >= sentTokens * 0.98 || !this.usesCountersForHitRate;
		};
		const timeout_s = this.#catchUpTimeouts < maxCatchUpTimeouts ? maxCounterLag_s : 0;
		const {isLate} = await this.sampleUntil(hasCaughtUp, signal, timeout_s);
		if (isLate) this.#catchUpTimeouts++;
	}

	/**
	 * Polls until a sample satisfies `hasCaughtUp` or `timeout_s` elapses, and returns the last sample. A failed scrape
	 * that `hasCaughtUp` rejects is retried immediately.
	 */
	async sampleUntil(
		hasCaughtUp: (sample: ServerSample | null) => boolean,
		signal: AbortSignal,
		timeout_s = maxCounterLag_s,
	): Promise<{sample: ServerSample | null; isLate: boolean}> {
		const deadline_s = this.clock.now() + timeout_s;
		for (;;) {
			const sample = await this.sample();
			if (hasCaughtUp(sample) || signal.aborted) return {sample, isLate: false};
			if (!sample) continue;
			if (this.clock.now() > deadline_s) return {sample, isLate: true};
			await sleep(this.clock, counterPollInterval_s, signal);
		}
	}

	async #read(): Promise<ServerSample | null> {
		const scrapeResult = (await this.#replicas?.read()) ?? (await this.#scraper.read(this.isReplaced));
		if (scrapeResult.mixedSince_s !== undefined) this.#withdrawSamples(scrapeResult.mixedSince_s);
		if (scrapeResult.samples.length > 0) this.#emitSamples(scrapeResult);
		if (scrapeResult.advice) this.#updateAdvice(scrapeResult.advice);
		return scrapeResult.samples.at(-1) ?? null;
	}

	#withdrawSamples(since_s: number): void {
		this.latest = null;
		this.#recentRecords = [];
		this.#listener({type: 'samples_withdrawn', since_s});
	}

	#emitSamples({samples, replicas}: ScrapeResult): void {
		this.#recentRecords = [];
		for (const sample of samples) {
			const record: MetricsRecord = {type: 'server_sample', sample, ...(replicas && {replicas})};
			this.latest = sample;
			this.#recentRecords.push(record);
			this.#listener(record);
		}
	}

	#updateAdvice(advice: Advice): void {
		const keys = Object.keys(advice) as (keyof Advice)[];
		if (keys.every(key => advice[key] === this.advice[key])) return;
		this.advice = advice;
		this.#listener({type: 'learned', advice});
	}
}
