import type {TraceRequest} from '../trace.ts';
import type {LoopStep} from './settings.ts';

/** One request of the script that every agent runs. It refers to other requests by their script index. */
export type ScriptedTurn = {
	turn: number;
	thread: number;
	context: number;
	output: number;
	/** `parent` is the request whose prompt this one starts with; `prefix` is the number of shared tokens. */
	parent: number | null;
	prefix: number;
	/** Token offsets within this turn's own text at which later prompts diverge. */
	branchOffsets: number[];
	after: number | null;
	pause_s: number;
	at_s: number | null;
	/** When emulating a coding agent: the turn adds a user message instead of a tool result. */
	userTurn?: boolean;
};

export type LoopScript = {
	turns: ScriptedTurn[];
	/** Each thread's request indexes, in order. */
	threads: number[][];
	isOpenLoop: boolean;
	/** Maximum number of in-flight requests per agent. */
	maxConcurrency: number;
};

const defaultTurns = 16;

const buildGrowingTrace = (step: LoopStep): TraceRequest[] =>
	Array.from({length: step.turns ?? defaultTurns}, (_, index) => ({
		thread: 0,
		context_tokens: step.first_turn_tokens + index * step.growth_tokens,
		output_tokens: step.output_tokens,
	}));

/** Returns arrival times starting at 0, with each gap divided by `speed` and capped at `max_pause_s`. */
function computeArrivalTimes(requests: TraceRequest[], {speed, max_pause_s}: LoopStep): Map<TraceRequest, number> {
	const timedRequests = requests.filter(({at_s}) => at_s !== undefined).sort((a, b) => (a.at_s ?? 0) - (b.at_s ?? 0));
	let at_s = 0;
	return new Map(
		timedRequests.map((request, index) => {
			const gap_s = (request.at_s ?? 0) - (timedRequests[index - 1]?.at_s ?? request.at_s ?? 0);
			at_s += Math.min(gap_s / speed, max_pause_s);
			return [request, at_s];
		}),
	);
}

/** Records the branch on the ancestor request that first wrote the text at offset `prefix`. */
function recordBranchOffset(turns: ScriptedTurn[], {parent, prefix}: ScriptedTurn): void {
	let owner = parent === null ? undefined : turns[parent];
	while (owner && owner.parent !== null && prefix < owner.prefix) owner = turns[owner.parent];
	if (owner && prefix > owner.prefix && prefix < owner.context) owner.branchOffsets.push(prefix);
}

/** Normalizes a growing conversation, a profile or a trace into one list of requests. */
export function buildLoopScript(step: LoopStep): LoopScript {
	const requests = step.trace?.slice(0, step.turns) ?? buildGrowingTrace(step);
	const arrivalTimes = computeArrivalTimes(requests, step);
	const toRequestIndex = (requestNumber: number) => (requestNumber === 0 ? null : requestNumber - 1);
	const lastIndexByThread = new Map<number, number>();
	const turns: ScriptedTurn[] = [];
	let isSequential = arrivalTimes.size === 0;
	for (const [index, request] of requests.entries()) {
		const previousIndex = lastIndexByThread.get(request.thread) ?? null;
		const parent = request.parent === undefined ? previousIndex : toRequestIndex(request.parent);
		const parentTokens = parent === null ? 0 : (turns[parent]?.context ?? 0);
		const prefix = Math.min(request.prefix_tokens ?? parentTokens, parentTokens, request.context_tokens);
		const turn: ScriptedTurn = {
			turn: request.turn ?? index + 1,
			thread: request.thread,
			context: request.context_tokens,
			output: Math.max(1, request.output_tokens),
			parent: prefix > 0 ? parent : null,
			prefix,
			branchOffsets: [],
			after: toRequestIndex(request.after ?? 0),
			pause_s: Math.min((request.pause_s ?? 0) / step.speed, step.max_pause_s) + (index > 0 ? step.think_s : 0),
			at_s: arrivalTimes.get(request) ?? null,
		};
		recordBranchOffset(turns, turn);
		turns.push(turn);
		lastIndexByThread.set(request.thread, index);
		isSequential &&= index === 0 || previousIndex === index - 1 || turn.after === index - 1;
	}
	const threads = [...Map.groupBy([...turns.keys()], index => turns[index]?.thread).values()];
	return {
		turns,
		threads,
		isOpenLoop: arrivalTimes.size > 0,
		maxConcurrency: isSequential ? 1 : arrivalTimes.size || threads.length,
	};
}
