import {createRandom, type Random} from '../../../base/random.ts';
import type {TeamWorkload} from '../schema.ts';

/** One request of a developer's agent. */
export type DeveloperRequest = {
	/** Delay before the request is sent. */
	pause_s: number;
	/** The request adds a user message instead of a tool result. */
	userTurn: boolean;
	context: number;
	/** Number of tokens shared with the previous prompt; 0 starts a new session. */
	prefixTokens: number;
	output: number;
};

/** A developer's state partway through a session: the current context size and the remaining requests. */
export type DeveloperStartState = {context: number; calls: Iterator<DeveloperRequest, never>};

/** Token limits imposed by the server and the agent. */
export type TokenLimits = {
	/** Maximum tokens of a prompt plus its output. */
	contextLength: number;
	/** Minimum prompt size; `minGrowthTokens` is the minimum that a request adds. */
	minContextTokens: number;
	minGrowthTokens: number;
};

export type TeamWorkloadSource = {
	description: Omit<TeamWorkload, 'as' | 'from' | 'shared_tokens'>;
	maxOutputTokens: number;
	/** `age` is the position in a session, from 0 to 1. `call_s` is the expected request latency. */
	createStartState(age: number, random: Random, call_s: number): DeveloperStartState;
};

/** A reproducible sample of a team's workload: equal samples give the same requests to the server and to its model. */
export type WorkloadSample = {
	developers: number;
	seed: number;
	call_s: number;
	/**
	 * Evenly spaced (stratified) session ages make a short sample more representative of a long run. Over hours the ages
	 * are independent.
	 */
	ages: 'even' | 'independent';
	/** Shift of the mean of evenly spaced ages, in standard errors of the mean of independent ages. */
	surplus?: number;
};

/** Standard deviation of the uniform distribution on [0, 1]. */
const ageStdDev = Math.sqrt(1 / 12);
const maxMeanAge = 0.8;

export function createStartStates(
	traffic: TeamWorkloadSource,
	{developers, seed, call_s, ages, surplus = 0}: WorkloadSample,
): DeveloperStartState[] {
	const offset = createRandom(seed).generateFloat();
	const meanAge = Math.min(maxMeanAge, 0.5 + (surplus * ageStdDev) / Math.sqrt(developers));
	// Uniformly spaced values raised to this exponent have the mean `meanAge`.
	const exponent = 1 / meanAge - 1;
	return Array.from({length: developers}, (_, index) => {
		const random = createRandom(seed, index + 1);
		const age = ages === 'even' ? ((index + offset) / developers) ** exponent : random.generateFloat();
		return traffic.createStartState(age, random, call_s);
	});
}

/** Advances `requests` to time `at_s`. Returns the next request, with `pause_s` set to the remaining wait. */
export function skipToTime<Item extends {pause_s: number}>(
	requests: Iterator<Item, never>,
	at_s: number,
	call_s: number,
): Item {
	for (let sent_s = 0; ;) {
		const request = requests.next().value;
		sent_s += call_s + request.pause_s;
		if (sent_s >= at_s) return {...request, pause_s: sent_s - at_s};
	}
}

/** Maximum fraction of the context length that a response may use, which matters for small context lengths. */
export const maxOutputRatio = 1 / 8;

/** Fraction of the context length that is used, leaving a margin because prompt sizing is never exact. */
export const usableContextRatio = 0.98;
