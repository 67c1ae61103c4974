import type {HttpClient} from '../api/http/http.ts';
import {findEntryByName, getModelEntries, isLoadedOnDemand, isUnloadedEntry} from '../engines/model-list.ts';
import type {ReplicaSample} from '../schema/replicas.ts';
import type {Advice} from '../schema/server.ts';
import type {ServerSample} from '../schema/telemetry.ts';
import {perWorkerMetricsAdvice} from './analysis/replicas.ts';
import {MixedWorkerDetector} from './mixed-worker-detector.ts';
import {createServerSample, type FailedScrape, type MetricsScrape, scrapeMetrics} from './scrape.ts';
import type {ServerSession} from './session.ts';

/**
 * Consecutive failed scrapes that count as an outage. A single failure may be one dead worker behind a load balancer.
 */
export const outageFailureThreshold = 2;

/**
 * A failing metrics endpoint is retried at every poll up to this many times, and then after `retryDelay_s`. An absent
 * endpoint is always retried after the delay.
 */
export const maxImmediateRetries = 30;
const retryDelay_s = {failing: 5, absent: 30};

/**
 * A burst of scrapes ends after `duration_s`, but not before `minScrapes`, the number needed to detect two alternating
 * workers.
 */
const burstLimits = {duration_s: 2, minScrapes: 4};

/** The result of one metrics poll. */
export type ScrapeResult = {
	samples: ServerSample[];
	replicas?: ReplicaSample[];
	advice?: Advice;
	/** Set when the samples since this time are found to come from several workers. */
	mixedSince_s?: number;
};

const emptyScrapeResult: ScrapeResult = {samples: []};

/** Scrapes the metrics at one URL and returns only samples that come from a single process. */
export class EndpointScraper {
	hasMetrics = false;
	failure: FailedScrape | null = null;
	consecutiveFailures = 0;
	readonly #series = new MixedWorkerDetector();
	#latest: MetricsScrape | null = null;
	#scraped_s = 0;
	#hasLoadEndpoint = false;

	/** `metricsClient` is the client for --metrics-url. */
	constructor(
		readonly session: ServerSession,
		readonly metricsClient: HttpClient | null,
	) {}

	/** `isReplaced` is the monitor's callback of the same name. */
	async read(isReplaced: (() => Promise<boolean>) | null = null): Promise<ScrapeResult> {
		const {discontinuityCount: previousDiscontinuities} = this.#series;
		const followsOutage = this.consecutiveFailures >= outageFailureThreshold;
		const isDue = this.#series.mixedSince_s === null ? this.#isDue() : isReplaced !== null;
		const scrapes = isDue ? await this.#scrapeUntilConsistent() : [];
		const lastScrape = scrapes.at(-1);
		if (!lastScrape) return this.hasMetrics ? this.#readUnloaded(isDue) : this.#readWithoutMetrics(isDue);
		if (this.#series.mixedSince_s !== null) return this.#rejectMixedMetrics(lastScrape, this.#series.mixedSince_s);

		const hasDiscontinuity = this.#series.discontinuityCount > previousDiscontinuities;
		const mayBeReplaced = hasDiscontinuity || followsOutage || lastScrape.signature !== this.#latest?.signature;
		if (mayBeReplaced && (await isReplaced?.())) return emptyScrapeResult;
		this.#latest = lastScrape;
		this.session.updateServerInfo({...lastScrape.facts, metrics: true, metrics_mixed: false, unloaded: false});
		const informativeScrapes = hasDiscontinuity
			? scrapes
			: scrapes.filter((candidate, index) => index === 0 || candidate === lastScrape);
		return {samples: informativeScrapes.map(({sample}) => sample), advice: lastScrape.advice};
	}

	#isDue(): boolean {
		const elapsed_s = this.session.http.clock.now() - this.#scraped_s;
		if (!this.hasMetrics && this.failure?.cause === 'absent') return elapsed_s >= retryDelay_s.absent;
		return this.consecutiveFailures < maxImmediateRetries || elapsed_s >= retryDelay_s.failing;
	}

	/** Scrapes once, or in a burst if one scrape cannot establish which process the counters belong to. */
	async #scrapeUntilConsistent(): Promise<MetricsScrape[]> {
		const {clock} = this.session.http;
		const firstScrape = await this.#scrapeOnce(false);
		if (!firstScrape) return [];
		const scrapes = [firstScrape];
		const deadline_s = clock.now() + burstLimits.duration_s;
		while (
			this.#series.pendingScrapes > 0 &&
			this.consecutiveFailures < outageFailureThreshold &&
			this.failure?.cause !== 'slow'
		) {
			if (clock.now() > deadline_s && scrapes.length >= burstLimits.minScrapes) break;
			// Use a new connection: some load balancers choose a worker per connection, not per request.
			const nextScrape = await this.#scrapeOnce(true);
			if (nextScrape) scrapes.push(nextScrape);
		}
		this.#series.pendingScrapes = 0;
		return scrapes;
	}

	async #scrapeOnce(reset: boolean): Promise<MetricsScrape | null> {
		const outcome = await scrapeMetrics(this.session, this.metricsClient, reset);
		this.#scraped_s = this.session.http.clock.now();
		if ('error' in outcome) {
			// A scrape aborted by the end of the run is not a server failure.
			if (!this.session.http.signal.aborted) this.failure = outcome;
			this.consecutiveFailures++;
			return null;
		}
		this.#series.add(outcome, this.consecutiveFailures >= outageFailureThreshold);
		this.hasMetrics = true;
		this.failure = null;
		this.consecutiveFailures = 0;
		return outcome;
	}

	/**
	 * A server that has unloaded the model still responds. The model is idle, so its last counter values are repeated.
	 */
	async #readUnloaded(hasScraped: boolean): Promise<ScrapeResult> {
		const {session} = this;
		if (!this.#latest || session.server.metrics_mixed || session.http.signal.aborted) return emptyScrapeResult;
		const requested_s = session.http.clock.now();
		if (hasScraped) session.updateServerInfo({unloaded: await this.#isUnloaded()});
		if (!session.server.unloaded) return emptyScrapeResult;
		const {asked_s: _asked, t_s: _arrived, kv_usage, ...counters} = this.#latest.sample;
		const idleGauges = {running: 0, waiting: 0, kv_usage: kv_usage && 0};
		return {samples: [createServerSample({...counters, ...idleGauges}, requested_s, session.http.clock.now())]};
	}

	/** The model list request also verifies that the server is still up. */
	async #isUnloaded(): Promise<boolean> {
		const {identity, model} = this.session;
		const wasSkipped = this.failure?.cause === 'unloaded';
		if (!wasSkipped && !isLoadedOnDemand(identity.listing.entry)) return false;
		const entry = findEntryByName(getModelEntries((await this.session.fetchModelList()).json), model);
		return entry !== undefined && (wasSkipped || isUnloadedEntry(entry));
	}

	async #readWithoutMetrics(hasScraped: boolean): Promise<ScrapeResult> {
		const {engine, http} = this.session;
		const {failure} = this;
		const isFailing = failure && failure.cause !== 'absent' && failure.cause !== 'unloaded';
		const enableMetrics = isFailing ? `They could not be read (${failure.error}).` : engine.advice.enableMetrics;
		const advice = {...engine.advice, enableMetrics};

		const requested_s = http.clock.now();
		const load = (this.#hasLoadEndpoint || hasScraped) && !this.metricsClient && (await engine.readLoad?.(http));
		if (!load) return {samples: [], advice};
		this.#hasLoadEndpoint = true;
		this.session.updateServerInfo({metrics: true});
		return {samples: [createServerSample(load, requested_s, http.clock.now())], advice};
	}

	#rejectMixedMetrics({facts, advice}: MetricsScrape, mixedSince_s: number): ScrapeResult {
		const {session} = this;
		if (session.server.metrics_mixed) return emptyScrapeResult;
		// Any reported KV cache capacity was that of a single worker. The workers' other settings are assumed to be
		// identical.
		session.setServerInfo({metrics: false, metrics_mixed: true, pool_tokens: null, pool_source: null});
		session.updateServerInfo({...facts, pool_tokens: null, pool_source: null});
		return {samples: [], advice: {...advice, enableMetrics: perWorkerMetricsAdvice}, mixedSince_s};
	}
}
