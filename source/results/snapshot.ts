import type {Level} from '../schema/level.ts';
import type {TapLiveState} from '../schema/tap.ts';
import type {Result} from './schema.ts';

export type AgentState = {
	agent: number;
	/**
	 * `wait` is distinguished from `prefill` by the server's count of waiting requests; `idle` means between turns or
	 * finished.
	 */
	state: 'wait' | 'prefill' | 'decode' | 'idle';
	/** Time since the agent's request was sent. */
	elapsed_s: number | null;
};

export type LiveState = {
	elapsed_s: number;
	/** Estimated remaining time; null until there is data for an estimate. */
	remaining_s: number | null;
	/** Work outside any level, such as `connecting` or `warming up`. */
	phase: string | null;
	isAwaitingServer: boolean;
	/** The running level: one of `result.levels`. */
	level: Level | null;
	/** Whether the level is time-limited, which makes its request count an estimate. */
	isTimeLimited: boolean;
	/** The highest turn reached in a loop level, and the level's final turn. */
	turn: {current: number; last: number} | null;
	agents: AgentState[];
	/** KV cache tokens that the level's agents need at their current context lengths. */
	context_in_use_tokens: number | null;
	/**
	 * Number of agents that fit at the current context length; `result.capacity` has the count for the final context
	 * length.
	 */
	agents_fit_now: number | null;
	/** Planned totals of the scenario, excluding time-limited levels. */
	planned: {requests: number; prompt_tokens: number; output_tokens: number};
	tap?: TapLiveState;
};

/**
 * Everything that a screen renders. `live` is null for a saved result. Unchanged sections keep their object identity.
 */
export type Snapshot = {result: Result; live: LiveState | null};
