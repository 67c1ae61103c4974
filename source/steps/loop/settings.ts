import * as z from 'zod';
import {UserError} from '../../base/errors.ts';
import {formatCount} from '../../base/format.ts';
import {limits} from '../../base/limits.ts';
import {sloSchema} from '../../schema/fields.ts';
import {
	agentCountSchema,
	agentListSchema,
	createOneOrMoreSchema,
	outputTokensSchema,
	promptTokensSchema,
} from '../fields.ts';
import {ScenarioError, type ScenarioPath, type StepSettings} from '../settings.ts';
import {type TraceRequest, traceRequestSchema} from '../trace.ts';
import {findIneffectiveLoopKeys} from './ineffective-keys.ts';
import {cacheModeSchema} from './schema.ts';

function validateTrace(trace: TraceRequest[], path: ScenarioPath): void {
	const isOpenLoop = trace[0]?.at_s !== undefined;
	const lastRequestByThread = new Map<number, TraceRequest>();
	const seenTurns = new Set<number>();
	for (const [index, request] of trace.entries()) {
		const createError = (message: string) => new ScenarioError([...path, index], `request ${index + 1}: ${message}`);
		if ((request.at_s !== undefined) !== isOpenLoop) throw createError('give at_s on every request, or on none.');
		for (const key of ['parent', 'after'] as const) {
			if ((request[key] ?? 0) > index) throw createError(`${key} must name an earlier request, not ${request[key]}.`);
		}
		const parent = request.parent === undefined ? lastRequestByThread.get(request.thread) : trace[request.parent - 1];
		const maxPrefixTokens = Math.min(request.context_tokens, parent?.context_tokens ?? 0);
		if ((request.prefix_tokens ?? 0) > maxPrefixTokens)
			throw createError(
				`prefix_tokens is longer than this prompt or its parent's. It can be at most ${maxPrefixTokens}.`,
			);
		const turn = request.turn ?? index + 1;
		if (seenTurns.has(turn)) throw createError(`turn ${turn} is there twice. Number each request once.`);
		seenTurns.add(turn);
		lastRequestByThread.set(request.thread, request);
	}
}

/** Validates the constraints across several loop keys, which the schema cannot express. */
function validateLoopStep(step: LoopStep, path: ScenarioPath): void {
	if (step.trace) validateTrace(step.trace, [...path, 'trace']);
	const turnCount = Math.min(step.turns ?? step.trace?.length ?? 1, step.trace?.length ?? limits.turns);
	const requestCount = turnCount * (step.agents === 'auto' ? 1 : Math.max(...[step.agents].flat()));
	if (requestCount > limits.requestsPerLevel) {
		throw new ScenarioError(
			[...path, 'agents'],
			`agents × turns is ${formatCount(requestCount)} requests in one level, and the limit is ${formatCount(limits.requestsPerLevel)}. Lower one of them.`,
		);
	}
}

/** A profile or trace has its own sizes, so a size override must either be applied to them or be rejected. */
function overrideRecordedSizes(loops: LoopStep[], overriddenKeys: string[]): void {
	const ineffectiveKey = overriddenKeys.find(key => key === 'first_turn_tokens' || key === 'growth_tokens');
	if (ineffectiveKey && loops.every(step => step.trace)) {
		throw new UserError(
			`--set ${ineffectiveKey} does not apply to recorded sizes. Leave it out, or shorten the run with --turns.`,
		);
	}
	if (!overriddenKeys.includes('output_tokens')) return;
	for (const step of loops) for (const request of step.trace ?? []) request.output_tokens = step.output_tokens;
}

const nonNegativeTokensSchema = z.int().min(0).max(limits.promptTokens);
const pauseSchema = z.number().min(0).max(86_400);

export const loopStepSchema = z.strictObject({
	kind: z.literal('loop'),
	agents: z
		.union([z.literal('auto'), createOneOrMoreSchema(agentCountSchema)])
		.default([1, 4])
		.describe('Agent counts to run; auto searches for the capacity, then runs one agent and the count found'),
	as: agentListSchema.optional().describe('Emulate these coding agents, each in separate levels'),
	calls_per_message: z
		.int()
		.min(1)
		.max(limits.turns)
		.optional()
		.describe('With as: the number of turns per user message; 9 by default'),
	mode: createOneOrMoreSchema(cacheModeSchema).default(['warm', 'cold']),
	turns: z.int().min(1).max(limits.turns).optional().describe('Turns for each agent: 16, or all of a profile or trace'),
	first_turn_tokens: promptTokensSchema.default(2306),
	growth_tokens: nonNegativeTokensSchema.default(1222),
	output_tokens: outputTokensSchema.default(128),
	profile: z.string().optional().describe('A CSV of context_tokens and output_tokens'),
	trace: z.array(traceRequestSchema).min(1).max(limits.requestsPerLevel).optional(),
	speed: z.number().positive().default(1).describe("Divides a trace's pauses and arrival times"),
	max_pause_s: pauseSchema.default(30).describe("Caps a trace's pauses and the gaps between its arrivals"),
	shared_tokens: nonNegativeTokensSchema.default(0).describe('Length of the prompt prefix shared by all agents'),
	think_s: pauseSchema.default(0).describe('Pause between turns'),
	replies: z.enum(['scripted', 'live']).default('scripted').describe("live feeds back the model's own replies"),
	thinking: z.boolean().default(false),
	max_agents: agentCountSchema.default(256).describe('Upper bound of the capacity search'),
	search_only: z.boolean().default(false).describe('With agents: auto, stop once the capacity is found'),
	slo: sloSchema.optional(),
});
export type LoopStep = z.infer<typeof loopStepSchema>;

const defaultCallsPerMessage = 9;

export const getCallsPerMessage = (step: LoopStep): number => step.calls_per_message ?? defaultCallsPerMessage;

export const loopSettings: StepSettings<typeof loopStepSchema> = {
	schema: loopStepSchema,
	validate: validateLoopStep,
	applyOverrides: overrideRecordedSizes,
	findIneffectiveKeys: findIneffectiveLoopKeys,
};
