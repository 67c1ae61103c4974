/** Discrete-event simulation of a team workload, using the simulator's scheduler and a virtual clock. */
import {HashedTokens} from '../../../scheduler/block-hash.ts';
import type {BlockAllocation} from '../../../scheduler/block-pool.ts';
import {Scheduler} from '../../../scheduler/scheduler.ts';
import {Sequence} from '../../../scheduler/sequence.ts';
import type {RequestTiming} from '../evaluate-slo.ts';
import type {DeveloperRequest, DeveloperStartState, TeamWorkloadSource} from '../work/workload-source.ts';
import {computeCostSeconds, computeStepSeconds, type ServerModel} from './server-model.ts';

/**
 * The block size is chosen so that the longest prompt has this many blocks, since every block adds simulation time to
 * every request.
 */
const blocksPerMaxPrompt = 300;

/** Block count used for a KV cache of unknown capacity. */
const unlimitedBlocks = 1e9;

const placeholderToken = {id: 0};

type SimulatedDeveloper = {
	calls: DeveloperStartState['calls'];
	replica: number;
	/** `blocks` is the latest prompt; `blocksAtUserTurn` is its length at the last user message. */
	blocks: number[];
	blocksAtUserTurn: number;
	/** Send time of the request that is waiting for its first token; otherwise null. */
	waitingSince_s: number | null;
};

type SimulatedReplica = {scheduler: Scheduler; stepEnd_s: number};

type SimulatedRequest = RequestTiming & {ended_s: number};

/** The simulation stops at `until_s` or after `calls` completed requests, whichever comes first. */
type SimulationStopCondition = {until_s: number; calls: number};

class TeamSimulation {
	readonly completedRequests: SimulatedRequest[] = [];
	readonly developers: SimulatedDeveloper[];
	now_s = 0;
	/** Total prefill time over all replicas. */
	prefill_s = 0;
	readonly #replicas: SimulatedReplica[];
	/** Sorted by descending arrival time, so the next arrival is last. */
	readonly #arrivals: {at_s: number; onArrival(): void}[] = [];
	readonly #blockSize: number;
	readonly #sharedBlocks: number[] = [];
	#nextHash = 0;
	#requestCount = 0;

	constructor(
		readonly model: ServerModel,
		traffic: TeamWorkloadSource,
		starts: DeveloperStartState[],
	) {
		const maxSequenceTokens = (traffic.description.context_tokens[1] ?? 0) + traffic.maxOutputTokens;
		const blockSize = Math.ceil(maxSequenceTokens / blocksPerMaxPrompt);
		const replicaKvCacheTokens = Math.min(model.kvCacheTokens / model.replicas, unlimitedBlocks * blockSize);
		const settings = {
			pool_tokens: Math.max(replicaKvCacheTokens, maxSequenceTokens + 3 * blockSize),
			block_size: blockSize,
			slots: Math.ceil(model.slots / model.replicas),
			prefill_chunk_tokens: model.chunkTokens,
			prefix_caching: model.hasPrefixCache && model.hitsSaveTime,
			checkpoint_tokens: 0,
		};
		this.#blockSize = blockSize;
		this.#extendBlocks(this.#sharedBlocks, model.sharedTokens);
		this.#replicas = Array.from({length: model.replicas}, () => ({
			scheduler: new Scheduler(settings, work => {
				this.prefill_s += computeCostSeconds(model.prefill, work.prefillTokens, work.prefillContext);
				return computeStepSeconds(model, work);
			}),
			stepEnd_s: Number.POSITIVE_INFINITY,
		}));
		this.developers = starts.map((start, index) => this.#createDeveloper(start, index % model.replicas));
	}

	run({until_s, calls}: SimulationStopCondition): void {
		while (this.completedRequests.length < calls) {
			const replica = this.#replicas.reduce((earliest, candidate) =>
				candidate.stepEnd_s < earliest.stepEnd_s ? candidate : earliest,
			);
			const arrival_s = this.#arrivals.at(-1)?.at_s ?? Number.POSITIVE_INFINITY;
			this.now_s = Math.min(arrival_s, replica.stepEnd_s, until_s);
			if (this.now_s === until_s) return;
			if (this.now_s === arrival_s) this.#arrivals.pop()?.onArrival();
			else {
				replica.scheduler.endStep(this.now_s * 1000);
				this.#beginStep(replica);
			}
		}
	}

	#beginStep(replica: SimulatedReplica): void {
		const {scheduler} = replica;
		const isIdle = scheduler.running.length + scheduler.waiting.length === 0;
		replica.stepEnd_s = isIdle ? Number.POSITIVE_INFINITY : this.now_s + scheduler.beginStep(this.now_s * 1000) / 1000;
	}

	#extendBlocks(blocks: number[], tokens: number): void {
		while (blocks.length < Math.round(tokens / this.#blockSize)) blocks.push(this.#nextHash++);
	}

	/** Creates a developer whose context is already cached, as after the real cache warm-up. */
	#createDeveloper({context, calls}: DeveloperStartState, replica: number): SimulatedDeveloper {
		const blocks = [...this.#sharedBlocks];
		this.#extendBlocks(blocks, context);
		for (const [index, {scheduler}] of this.#replicas.entries()) {
			if (index !== replica && !this.model.lacksSessionAffinity) continue;
			const allocation: BlockAllocation = {fullBlocks: [], unfilledCount: 0};
			const cachedBlocks = scheduler.pool.matchPrefix(blocks, blocks.length);
			scheduler.pool.reserve(allocation, blocks.length - cachedBlocks.length, cachedBlocks);
			for (const hash of blocks.slice(cachedBlocks.length)) scheduler.pool.commitBlock(allocation, hash);
			scheduler.pool.release(allocation);
		}
		const developer = {calls, replica, blocks, blocksAtUserTurn: blocks.length, waitingSince_s: null};
		this.#scheduleNextRequest(developer);
		return developer;
	}

	#scheduleNextRequest(developer: SimulatedDeveloper): void {
		const request = developer.calls.next().value;
		const sent_s = this.now_s + request.pause_s;
		const at_s = sent_s + computeCostSeconds(this.model.request, 1, request.context);
		const insertIndex = this.#arrivals.findLastIndex(candidate => candidate.at_s > at_s) + 1;
		this.#arrivals.splice(insertIndex, 0, {at_s, onArrival: () => this.#handleArrival(developer, request, sent_s)});
	}

	/** Updates the developer's blocks to the prompt of the next request. */
	#advancePrompt(developer: SimulatedDeveloper, {prefixTokens, context, userTurn}: DeveloperRequest): void {
		const maxReusedBlocks =
			userTurn && this.model.rewritesAtUserTurn ? developer.blocksAtUserTurn : developer.blocks.length;
		const reusedBlocks = Math.max(
			this.#sharedBlocks.length,
			Math.min(maxReusedBlocks, Math.round(prefixTokens / this.#blockSize)),
		);
		developer.blocks.splice(reusedBlocks);
		this.#extendBlocks(developer.blocks, context);
		if (userTurn) developer.blocksAtUserTurn = developer.blocks.length;
	}

	#handleArrival(developer: SimulatedDeveloper, request: DeveloperRequest, sent_s: number): void {
		const {model} = this;
		this.#advancePrompt(developer, request);
		const replica = this.#replicas[
			model.lacksSessionAffinity ? this.#requestCount++ % model.replicas : developer.replica
		] as SimulatedReplica;
		const times = {first_s: 0, last_s: 0, stall_s: 0};
		developer.waitingSince_s = sent_s;
		const sequence = new Sequence({
			prompt: HashedTokens.fromBlockHashes(developer.blocks, this.#blockSize),
			reply: {tokens: new Array(request.output).fill(placeholderToken), finish: 'length'},
			arrived_ms: this.now_s * 1000,
			readsCache: true,
			remoteTokens: 0,
			onToken: index => {
				developer.waitingSince_s = null;
				if (index === 0) times.first_s = this.now_s;
				else times.stall_s = Math.max(times.stall_s, this.now_s - times.last_s);
				times.last_s = this.now_s;
			},
			onEnd: () => {
				this.completedRequests.push({
					outcome: 'ok',
					ended_s: this.now_s,
					ttft_s: times.first_s - sent_s,
					e2e_s: this.now_s - sent_s,
					stall_s: times.stall_s,
					decode_tok_s: request.output > 1 ? (request.output - 1) / (this.now_s - times.first_s) : null,
					output_tokens: request.output,
				});
				this.#scheduleNextRequest(developer);
			},
		});
		replica.scheduler.waiting.push(sequence);
		if (replica.stepEnd_s === Number.POSITIVE_INFINITY) this.#beginStep(replica);
	}
}

/**
 * Returns the completed requests, those still waiting for their first token, and the fraction of time spent in prefill.
 */
export function simulateTeam(
	model: ServerModel,
	traffic: TeamWorkloadSource,
	starts: DeveloperStartState[],
	stopCondition: SimulationStopCondition,
) {
	const simulation = new TeamSimulation(model, traffic, starts);
	simulation.run(stopCondition);
	const {completedRequests, now_s, prefill_s, developers} = simulation;
	const inFlightRequests = developers.flatMap(({waitingSince_s}) =>
		waitingSince_s === null ? [] : {age_s: now_s - waitingSince_s, ttft_s: null, output_tokens: 0},
	);
	return {completedRequests, inFlightRequests, prefillUtilization: prefill_s / (now_s * model.replicas)};
}
