import {BodyWriter} from '../../api/protocols/body-writer.ts';
import {sleep} from '../../base/clock.ts';
import type {PromptBuilder} from '../../prompts/prompt-builder.ts';
import type {RequestRecord} from '../../schema/request.ts';
import {waitForRetryAfter} from '../retry-after.ts';
import {clampToContextLength, createPromptSender} from '../send-prompt.ts';
import type {RunningLevel, StepContext} from '../workload.ts';
import {AgentPromptHistory} from './history.ts';
import type {CacheMode} from './schema.ts';
import type {LoopScript, ScriptedTurn} from './script.ts';
import type {LoopStep} from './settings.ts';

/** Sends one turn and resolves when it has ended, successfully or not. */
type SendTurn = (index: number, due_s?: number) => Promise<void>;

/**
 * Closed loop: threads run independently. Each request waits for the previous one in its thread, then for the turn
 * `after`, then for `pause_s`.
 */
async function runClosedLoop(
	{turns, threads}: LoopScript,
	sendTurn: SendTurn,
	{clock, signal}: RunningLevel,
): Promise<void> {
	const turnCompletions = new Map<number, PromiseWithResolvers<void>>();
	for (const {after} of turns) {
		if (after !== null) turnCompletions.getOrInsertComputed(after, () => Promise.withResolvers());
	}

	async function runThread(indexes: number[]): Promise<void> {
		for (const index of indexes) {
			const {after, pause_s} = turns[index] as ScriptedTurn;
			if (after !== null) await turnCompletions.get(after)?.promise;
			if (pause_s > 0) await sleep(clock, pause_s, signal);
			if (!signal.aborted) await sendTurn(index);
			turnCompletions.get(index)?.resolve();
		}
	}

	await Promise.all(threads.map(runThread));
}

/** Open loop: each request is sent at its `at_s`, whether or not earlier requests have ended. */
async function runOpenLoop({turns}: LoopScript, sendTurn: SendTurn, {clock, signal}: RunningLevel): Promise<void> {
	const start_s = clock.now();
	const pendingTurns: Promise<void>[] = [];
	for (const [index, {at_s}] of [...turns.entries()].sort(([, a], [, b]) => (a.at_s ?? 0) - (b.at_s ?? 0))) {
		const due_s = start_s + (at_s ?? 0);
		await sleep(clock, due_s - clock.now(), signal);
		if (signal.aborted) break;
		pendingTurns.push(sendTurn(index, due_s));
	}
	await Promise.all(pendingTurns);
}

/** Enough request records to decide whether a cache test is needed. */
const maxRetainedRequests = 10_000;

export type LoopSetup = {step: LoopStep; script: LoopScript; context: StepContext; promptBuilder: PromptBuilder};

/**
 * Runs one loop level: every agent sends the whole script independently. Resolves to the first `maxRetainedRequests`
 * request records.
 */
export async function runAgents(
	{step, script, context, promptBuilder}: LoopSetup,
	agentCount: number,
	mode: CacheMode,
	level: RunningLevel,
) {
	const {session} = context;
	const sendRequest = createPromptSender(context, promptBuilder, level);
	const sharedPrefix = promptBuilder.createSharedPrefix(step.shared_tokens);
	const requests: RequestRecord[] = [];
	const usesLiveReplies = step.replies === 'live';

	async function runAgent(agent: number): Promise<void> {
		const history = new AgentPromptHistory(promptBuilder, sharedPrefix, script.turns, agent, turn =>
			clampToContextLength(session, turn.context, turn.output),
		);
		// Used as a stack: the most recently used writer most likely holds the prefix of the next prompt.
		const writers: BodyWriter[] = [];
		const sendTurn: SendTurn = async (index, due_s) => {
			const {turn, context, output, parent, userTurn} = script.turns[index] as ScriptedTurn;
			if (!session.fitsContextLength(context + output)) return level.recordOverContextLength(1);
			const writer = writers.pop() ?? new BodyWriter();
			const {reply, record} = await sendRequest({
				prompt: history.getPrompt(index),
				writer,
				cold: mode === 'cold',
				agent,
				turn,
				userTurn,
				due_s,
				promptTokens: context,
				// The text of a response can tokenize to fewer tokens than were generated for it.
				toleranceTokens: usesLiveReplies && parent !== null ? script.turns[parent]?.output : 0,
				maxTokens: output,
				forced: true,
				thinking: step.thinking,
				keepText: usesLiveReplies,
			});
			writers.push(writer);
			if (usesLiveReplies && reply.outcome === 'ok') history.recordCompletion(index, reply);
			if (requests.length < maxRetainedRequests) requests.push(record);
			if (record.fault === 'rate_limited') await waitForRetryAfter(reply, level);
		};
		await (script.isOpenLoop ? runOpenLoop : runClosedLoop)(script, sendTurn, level);
	}

	await Promise.all(Array.from({length: agentCount}, (_, index) => runAgent(index + 1)));
	return requests;
}
