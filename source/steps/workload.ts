import type * as z from 'zod';
import type {Completion} from '../api/protocols/completion.ts';
import type {CompletionRequestOptions} from '../api/protocols/generate.ts';
import type {Clock} from '../base/clock.ts';
import type {PromptBuilder} from '../prompts/prompt-builder.ts';
import type {PlannedLevel} from '../schema/level.ts';
import type {RequestRecord} from '../schema/request.ts';
import type {StepRecords} from '../schema/run-log.ts';
import type {KvTransferDestination} from '../server/destination.ts';
import type {MetricsMonitor} from '../server/monitor.ts';
import type {ServerSession} from '../server/session.ts';
import type {Target} from '../server/target.ts';
import type {StepSettings} from './settings.ts';

/** Metadata that a workload knows about a request before sending it. */
export type RequestIntent = {
	agent?: number;
	turn?: number;
	/** When emulating a coding agent: whether the request ends in a new user message. */
	userTurn?: boolean | undefined;
	promptTokens?: number;
	/** A reported count up to this far below `promptTokens` is not treated as truncation. */
	toleranceTokens?: number;
	/** Set if the output length is forced. */
	outputTokens?: number | undefined;
	/** Length of the prefix that was sent before. */
	sentTokens?: number;
	/** Scheduled send time of an open-loop request. */
	due_s?: number | undefined;
	/** The request goes to the destination instance, which is therefore the one to health-check. */
	toDestination?: boolean;
};

export type RequestHooks = Required<Pick<CompletionRequestOptions, 'signal' | 'onSent' | 'onFirstOutput'>>;

export type MeasuredRequest = {reply: Completion; record: RequestRecord; exceedsContextLength: boolean};

/** A phase of a step under one load. `signal` aborts when the user skips the level or the run stops. */
export type RunningLevel = {
	clock: Clock;
	signal: AbortSignal;
	/** Calls `sendRequest` with the measurement hooks and records the request. */
	measure(intent: RequestIntent, sendRequest: (hooks: RequestHooks) => Promise<Completion>): Promise<MeasuredRequest>;
	/** Records requests that are skipped because they exceed the context length. */
	recordOverContextLength(requestCount: number): void;
};

/** `params` is passed to the step's section of the result. */
export type WorkloadPlan<Params = unknown> = {levels: PlannedLevel[]} & (undefined extends Params
	? {params?: Params}
	: {params: Params});

/** Context available to every step. */
export type StepContext = {
	session: ServerSession;
	monitor: MetricsMonitor;
	/** Set for a workload with `usesDestination`. */
	destination: KvTransferDestination | null;
	target: Target;
	seed: number;
	clock: Clock;
	/** Aborts when the run stops. */
	signal: AbortSignal;
	/**
	 * Creates a builder of prompts of up to `maxPromptTokens` tokens. The first call calibrates against the server's
	 * token count.
	 */
	createPromptBuilder(maxPromptTokens: number): Promise<PromptBuilder>;
	/** Records a request as unmeasured. `phase` is its label on screen, or null inside a level. */
	warmUp(pendingResponse: Promise<Completion>, phase?: string | null): Promise<Completion>;
};

/** A `StepContext` plus methods that record the data specific to the step kind. */
export type StepKindContext<Records extends StepRecords> = StepContext & {
	/** Runs one level unless the run has stopped. Resolves to whether the level completed. */
	runLevel(
		plan: PlannedLevel,
		params: Records['levelParams'],
		body: (level: RunningLevel) => Promise<unknown>,
	): Promise<boolean>;
	/** Records a row of additional data for the step's section, attached to the latest level. */
	recordRow(row: Records['row']): void;
	/** Ends the run as interrupted, because its remaining steps cannot measure anything. */
	stopEarly(reason: string): void;
	updatePlan(plan: WorkloadPlan<Records['params']>): void;
};

/** One step kind's scenario settings, request plan and execution. */
export type StepWorkload<
	Schema extends z.ZodObject = z.ZodObject,
	Records extends StepRecords = StepRecords,
> = StepSettings<Schema> & {
	/** Throws a `UserError` if required flags are missing, before any request is sent. */
	validateTarget?(step: z.infer<Schema>, target: Target): void;
	/** True if the step uses another API, so the server need not support OpenAI's. */
	hasOwnApi?(step: z.infer<Schema>): boolean;
	/** True if the step needs the destination instance, which is then checked before any step starts. */
	usesDestination?: boolean;
	/** The reason why the step's requests do not depend on the seed, if that is the case. */
	ignoresSeed?: string;
	plan(step: z.infer<Schema>, session: ServerSession): WorkloadPlan<Records['params']>;
	run(step: z.infer<Schema>, context: StepKindContext<Records>): Promise<void>;
};

/** Plans a level of identical requests that share no prefix. */
export const planUniformLevel = (
	name: string,
	{concurrency, requests, prompt, output}: Record<'concurrency' | 'requests' | 'prompt' | 'output', number>,
): PlannedLevel => ({
	name,
	role: 'load',
	concurrency,
	requests,
	prompt_tokens: requests * prompt,
	uncached_tokens: requests * prompt,
	output_tokens: requests * output,
});
