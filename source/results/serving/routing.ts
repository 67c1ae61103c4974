import {computeMax, computeRatio, computeSum} from '../../base/statistics.ts';
import type {Replica, ReplicaSample, Routing} from '../../schema/replicas.ts';

/** With fewer agents per replica, no router can both balance the load and maintain session affinity. */
const minAgentsPerReplica = 2;

/** Minimum running plus waiting time, summed over requests, needed to report an imbalance. */
const minLoad_s = 20;

/** Maximum preceding interval that one sample represents. */
const maxSampleInterval_s = 60;

const getReplicaLoad = ({running, waiting}: ReplicaSample) => (running ?? 0) + (waiting ?? 0);

/** Measures a router's load distribution from each replica's counts of running and waiting requests. */
export class RoutingAggregator {
	#samples: ReplicaSample[] = [];
	#latest_s: number | null = null;
	#loads = new Map<string, {actual_s: number; fair_s: number}>();

	/** `agentCount` is the concurrency of the running level, if there is one. */
	add(t_s: number, samples: ReplicaSample[], replicas: Replica[], agentCount: number | undefined): void {
		const interval_s = Math.min(maxSampleInterval_s, t_s - (this.#latest_s ?? t_s));
		this.#latest_s = t_s;
		this.#samples = samples;
		this.#loads = new Map(samples.map(({url}) => [url, this.#loads.get(url) ?? {actual_s: 0, fair_s: 0}]));

		const activeSamples = samples.filter(sample => sample.running !== null);
		const totalLoad = computeSum(activeSamples.map(getReplicaLoad)) ?? 0;
		if (activeSamples.length < 2 || Math.max(totalLoad, agentCount ?? 0) < activeSamples.length * minAgentsPerReplica)
			return;
		const kvCacheCapacities = activeSamples.map(
			({url}) => replicas.find(replica => replica.url === url)?.pool_tokens ?? null,
		);
		const totalKvCacheCapacity = kvCacheCapacities.includes(null) ? null : computeSum(kvCacheCapacities);
		for (const [index, sample] of activeSamples.entries()) {
			const load = this.#loads.get(sample.url) ?? {actual_s: 0, fair_s: 0};
			load.actual_s += getReplicaLoad(sample) * interval_s;
			// A replica with a larger KV cache may be intended to take more load.
			load.fair_s +=
				Math.max(1 / activeSamples.length, computeRatio(kvCacheCapacities[index], totalKvCacheCapacity) ?? 0) *
				totalLoad *
				interval_s;
		}
	}

	getSummary(): Routing | null {
		if (this.#samples.length < 2) return null;
		const total_s = computeSum([...this.#loads.values()].map(load => load.actual_s)) ?? 0;
		const replicas = this.#samples.map(sample => {
			const load = this.#loads.get(sample.url);
			const isKnown = load && load.fair_s > 0 && total_s >= minLoad_s;
			return {
				...sample,
				load_share: isKnown ? load.actual_s / total_s : null,
				fair_share: isKnown ? load.fair_s / total_s : null,
			};
		});
		return {
			imbalance: computeMax(replicas.map(replica => computeRatio(replica.load_share, replica.fair_share))),
			replicas,
		};
	}
}
