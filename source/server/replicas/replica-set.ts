import {limits} from '../../base/limits.ts';
import {computeMin, computeRatio, computeSum} from '../../base/statistics.ts';
import {openai} from '../../engines/openai.ts';
import {mergeRouterAdvice} from '../../engines/routers.ts';
import type {Replica} from '../../schema/replicas.ts';
import type {Advice, Server} from '../../schema/server.ts';
import type {ServerMetrics} from '../../schema/telemetry.ts';
import {CounterAccumulator} from '../analysis/counter-accumulator.ts';
import {formatMetricsUrlFlags, perWorkerMetricsAdvice} from '../analysis/replicas.ts';
import type {ScrapeResult} from '../endpoint-scraper.ts';
import {createServerSample} from '../scrape.ts';
import type {ServerSession} from '../session.ts';
import type {MetricsAddresses} from '../target.ts';
import {resolveReplicaEndpoints} from './members.ts';
import {ReplicaReader} from './replica-reader.ts';

/** Polling interval of the router's worker list, since workers can be added and removed. */
const listPollInterval_s = 10;

/**
 * Sums `field` over the replicas; null unless every replica reports it. A replica that was down from the start is
 * excluded.
 */
function sumCapacity(replicas: Replica[], field: 'pool_tokens' | 'slots'): number | null {
	const sizes = replicas
		.filter(replica => replica.status !== 'down' || replica[field] !== null)
		.map(replica => replica[field]);
	return sizes.includes(null) ? null : computeSum(sizes);
}

/** Aggregates the replicas behind one address into one server by summing each replica's counter deltas. */
export class ReplicaSet {
	#readers: ReplicaReader[] = [];
	#listedCount = 0;
	#lastListPoll_s: number | null = null;
	readonly #clusterTotals = new CounterAccumulator();

	constructor(
		readonly session: ServerSession,
		readonly addresses: MetricsAddresses,
	) {}

	/** Returns null if there is only one server, whose metrics are scraped at its own address instead. */
	async read(): Promise<ScrapeResult | null> {
		const {clock} = this.session.http;
		const isFirst = this.#lastListPoll_s === null;
		if (isFirst) await this.#refreshWorkers();
		else if (clock.now() - (this.#lastListPoll_s ?? 0) >= listPollInterval_s) void this.#refreshWorkers();
		const readers = this.#readers;
		const isSingleServer = readers.length < 2 && this.#listedCount < 2;
		if (isSingleServer && (readers[0]?.member.isExplicit ?? true)) return null;

		const requested_s = clock.now();
		const readPromise = Promise.all(readers.map(reader => reader.read()));
		// An unreachable replica may take seconds to time out, and must not delay the others.
		const openPromise = Promise.all(readers.map(reader => reader.open()));
		if (isFirst) await openPromise;
		const isComplete = (await readPromise).every(Boolean);

		const urls = this.#getDisplayUrls(readers);
		const replicas = readers.map((reader, index) => reader.getState(urls[index] as string));
		this.session.setServerInfo({replicas, replicas_listed: this.#listedCount || null});
		// A router may forward the metrics of its only worker.
		if (isSingleServer && !readers[0]?.serverInfo) return null;
		this.#updateClusterInfo(readers, replicas);
		const advice = this.#buildAdvice(readers, replicas);
		if (!isComplete || !readers.some(reader => reader.latest)) return {samples: [], advice};
		this.session.updateServerInfo({metrics: true});
		return {
			samples: [createServerSample(this.#aggregateSamples(readers), requested_s, clock.now())],
			replicas: readers.map((reader, index) => reader.getMetrics(urls[index] as string)),
			advice,
		};
	}

	async #refreshWorkers(): Promise<void> {
		const {engine, identity, http, model, options} = this.session;
		this.#lastListPoll_s = http.clock.now();
		const workers = (await engine.listWorkers?.(identity.listing)) ?? [];
		// Keep the known workers if the router returns no list.
		if (workers.length === 0 && this.#readers.length > 0) return;
		const {members, listed: listedCount} = resolveReplicaEndpoints(http, model, this.addresses, workers);
		const readersByKey = new Map(this.#readers.map(reader => [reader.member.key, reader]));
		this.#listedCount = listedCount;
		this.#readers = members.slice(0, limits.replicas).map(member => {
			const reader = readersByKey.get(member.key) ?? new ReplicaReader(member, options, this.#clusterTotals);
			reader.member = member;
			return reader;
		});
	}

	/** URLs that differ only in their query, which is never displayed, get a numeric suffix. */
	#getDisplayUrls(readers: ReplicaReader[]): string[] {
		const urls = readers.map(({member}) => this.session.http.redactText(member.url));
		return urls.map((url, index) => (urls.indexOf(url) === index ? url : `${url} (${index + 1})`));
	}

	#updateClusterInfo(readers: ReplicaReader[], replicas: Replica[]): void {
		const {session} = this;
		const replicaInfo = readers.flatMap(reader => reader.serverInfo ?? []);
		const isComplete = this.#listedCount <= replicas.length;
		const pool_tokens = isComplete ? sumCapacity(replicas, 'pool_tokens') : null;
		const pool_source =
			replicaInfo.length > 1 ? `the sum of ${replicaInfo.length} replicas` : (replicaInfo[0]?.pool_source ?? null);
		session.setServerInfo({
			pool_tokens,
			pool_source: pool_tokens === null ? null : pool_source,
			slots: isComplete ? sumCapacity(replicas, 'slots') : null,
		});
		const getCommonValue = <Key extends keyof Server>(key: Key) =>
			replicaInfo.every(info => info[key] === replicaInfo[0]?.[key]) ? (replicaInfo[0]?.[key] ?? null) : null;
		session.updateServerInfo({
			// Use the minimum context length, since a request may be routed to any replica.
			window: computeMin([session.server.window, ...replicas.map(replica => replica.window)]),
			// A router that is a different product than its workers keeps its own version.
			version: getCommonValue('engine') === session.engine.id ? getCommonValue('version') : null,
			model_detail: getCommonValue('model_detail'),
			block_size: getCommonValue('block_size'),
			prefix_caching: session.server.prefix_caching ?? getCommonValue('prefix_caching'),
		});
	}

	#buildAdvice(readers: ReplicaReader[], replicas: Replica[]): Advice {
		const {engine} = this.session;
		const identifiedReader =
			readers.find(reader => reader.serverInfo && reader.serverInfo.engine !== openai.id) ??
			readers.find(candidate => candidate.latest);
		const advice = mergeRouterAdvice(engine, identifiedReader?.advice ?? engine.advice);
		// Prefer the engine-specific `enableMetrics` advice of a replica without metrics.
		const noMetricsAdvice = readers.find((_, index) => replicas[index]?.status === 'no_metrics')?.advice;
		if (noMetricsAdvice && noMetricsAdvice.enableMetrics !== openai.advice.enableMetrics)
			return {...advice, enableMetrics: noMetricsAdvice.enableMetrics};
		const flags = formatMetricsUrlFlags(replicas);
		return {...advice, enableMetrics: flags ? `Add ${flags}` : perWorkerMetricsAdvice};
	}

	#aggregateSamples(readers: ReplicaReader[]): ServerMetrics {
		const upSamples = readers.flatMap(({latest, serverInfo: replicaInfo}) =>
			latest ? [{...latest, pool: replicaInfo?.pool_tokens ?? null}] : [],
		);
		const samplesWithKvUsage = upSamples.filter(sample => sample.kv_usage !== null);
		const getWeight = ({pool: kvCacheTokens}: {pool: number | null}) =>
			samplesWithKvUsage.every(sample => sample.pool) ? (kvCacheTokens ?? 0) : 1;
		const {totals} = this.#clusterTotals;
		return {
			...totals,
			// Cached tokens of all replicas divided by the lookups of only some would not be a valid hit rate.
			queried_tokens_total: upSamples.every(sample => sample.queried_tokens_total !== null)
				? totals.queried_tokens_total
				: null,
			running: computeSum(upSamples.map(sample => sample.running)),
			waiting: computeSum(upSamples.map(sample => sample.waiting)),
			kv_usage: computeRatio(
				computeSum(samplesWithKvUsage.map(sample => (sample.kv_usage ?? 0) * getWeight(sample))),
				computeSum(samplesWithKvUsage.map(getWeight)),
			),
		};
	}
}
