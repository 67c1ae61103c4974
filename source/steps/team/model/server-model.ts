import type {StepWork} from '../../../scheduler/scheduler.ts';

/** A duration with a fixed part and a part per context token. */
export type LinearCost = {fixed_s: number; perContextToken_s: number};

/** Performance model of the server. Capacities are totals over all replicas; durations are for one replica. */
export type ServerModel = {
	/** Cost of uploading and tokenizing a request, which blocks no other request. */
	request: LinearCost;
	/** Cost of prefilling one token. */
	prefill: LinearCost;
	/** `step_s` is the base time of one decode step; `stream` is the cost that each stream adds. */
	step_s: number;
	stream: LinearCost;
	chunkTokens: number;
	kvCacheTokens: number;
	slots: number;
	replicas: number;
	/** A conversation's turns are routed round-robin across the replicas. */
	lacksSessionAffinity: boolean;
	hasPrefixCache: boolean;
	hitsSaveTime: boolean;
	/** Length of the prefix shared by all prompts. */
	sharedTokens: number;
	/** At each new user message, the chat template rewrites the prompt from the previous user message onward. */
	rewritesAtUserTurn: boolean;
};

/** Minimum step duration, so that simulated time advances even for a server that responds instantly. */
const minStep_s = 1e-5;

export const computeCostSeconds = (
	{fixed_s, perContextToken_s}: LinearCost,
	multiplicity: number,
	contextTokens: number,
): number => fixed_s * multiplicity + perContextToken_s * contextTokens;

export function computeStepSeconds(model: ServerModel, work: StepWork): number {
	const decode_s =
		work.streams === 0 ? 0 : model.step_s + computeCostSeconds(model.stream, work.streams, work.decodeContext);
	return Math.max(minStep_s, computeCostSeconds(model.prefill, work.prefillTokens, work.prefillContext) + decode_s);
}

/** Time to prefill a prompt's tokens from offset `from` to `to`. */
export const computePrefillSeconds = (model: ServerModel, from: number, to: number): number =>
	computeCostSeconds(model.prefill, to - from, ((to - from) * (from + to)) / 2);

const scaleCost = ({fixed_s, perContextToken_s}: LinearCost, factor: number): LinearCost => ({
	fixed_s: fixed_s * factor,
	perContextToken_s: perContextToken_s * factor,
});

/** Returns `model` with its prefill and decode durations multiplied by `factors`. */
export const scaleModelLatency = (model: ServerModel, factors: {prefill: number; decode: number}): ServerModel => ({
	...model,
	prefill: scaleCost(model.prefill, factors.prefill),
	step_s: model.step_s * factors.decode,
	stream: scaleCost(model.stream, factors.decode),
});

/** Returns `model` with durations multiplied by `factor` and KV cache capacity divided by it. */
export const scaleModelDown = (model: ServerModel, factor: number): ServerModel => ({
	...scaleModelLatency(model, {prefill: factor, decode: factor}),
	kvCacheTokens: model.kvCacheTokens / factor,
});
