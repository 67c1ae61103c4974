import {setMaxListeners} from 'node:events';
import type {Completion} from '../api/protocols/completion.ts';
import {isOverContextLength} from '../api/protocols/error-classification.ts';
import {sleep} from '../base/clock.ts';
import type {Recorder} from '../modes/recorder.ts';
import {buildRequestRecord} from '../modes/request-record.ts';
import {calibrateCorpus, type PlainTextMessage} from '../prompts/calibrate.ts';
import type {Corpus} from '../prompts/corpus.ts';
import {generateNonce} from '../prompts/nonce.ts';
import {createPromptBuilder} from '../prompts/prompt-builder.ts';
import type {PlannedLevel} from '../schema/level.ts';
import type {InFlightRequestState} from '../schema/records.ts';
import {isFailed, type StepRecords} from '../schema/run-log.ts';
import {systemRoleMarker} from '../server/optional-fields.ts';
import type {GenerationOptions} from '../server/session.ts';
import type {RunningLevel, StepContext, StepKindContext, StepWorkload, WorkloadPlan} from '../steps/workload.ts';
import {LivenessMonitor} from './liveness.ts';

export type ScenarioStep = {workload: StepWorkload; settings: {kind: string}};

export type StepRunnerContext = Pick<
	StepContext,
	'session' | 'monitor' | 'destination' | 'target' | 'seed' | 'clock' | 'signal'
> & {
	recorder: Recorder;
	onLost(reason: string): void;
	stopEarly(reason: string): void;
};

/** The corpus is identical for all prompts of at least this size. */
const fullCorpusTokens = 2400;

/** Runs a scenario's steps in order and provides each workload with its step context. */
export class StepRunner {
	#skipController: AbortController | null = null;
	#corpus: {corpus: Corpus; largestTokens: number} | null = null;
	#unmeasuredCounts = {sent: 0, failed: 0};
	#hasTimedOut = false;
	/** Levels started in the current step. */
	#startedLevelCount = 0;
	readonly #liveness: LivenessMonitor;
	readonly #destinationLiveness: LivenessMonitor | null;

	constructor(readonly run: StepRunnerContext) {
		this.#liveness = new LivenessMonitor(run.session, run.signal, run.onLost);
		this.#destinationLiveness =
			run.destination &&
			new LivenessMonitor(run.destination.session, run.signal, reason => run.onLost(`at --dst-url, ${reason}`));
		run.signal.addEventListener('abort', () => this.skipLevel());
	}

	skipLevel(): void {
		this.#skipController?.abort();
	}

	async runSteps(steps: ScenarioStep[]): Promise<void> {
		const {recorder, session, monitor, destination, target, seed, clock, signal} = this.run;
		const recordPlan = (step: number, kind: string, stepPlan: WorkloadPlan) =>
			recorder.record({type: 'plan', step, kind, ...stepPlan});
		for (const [index, {workload, settings}] of steps.entries())
			recordPlan(index, settings.kind, workload.plan(settings, session));

		for (const [index, {workload, settings}] of steps.entries()) {
			if (signal.aborted) return;
			this.#startedLevelCount = 0;
			if (!workload.hasOwnApi?.(settings)) await this.#warmUp();
			const context: StepKindContext<StepRecords> = {
				session,
				monitor,
				destination,
				target,
				seed,
				clock,
				signal,
				createPromptBuilder: async largestTokens =>
					createPromptBuilder(await this.#getCalibratedCorpus(largestTokens), seed, index),
				warmUp: (pendingCompletion, phase = 'warming up') => {
					recorder.phase = phase;
					return this.#recordUnmeasured(pendingCompletion);
				},
				runLevel: (levelPlan, params, body) => this.#runLevel(index, settings.kind, levelPlan, params, body),
				stopEarly: this.run.stopEarly,
				recordRow: row => recorder.record({type: 'row', row}),
				updatePlan: stepPlan => recordPlan(index, settings.kind, stepPlan),
			};
			await workload.run(settings, context);
		}
	}

	/** Counts a request in `method.unmeasured_requests`, without including it in any metric. */
	async #recordUnmeasured(pendingCompletion: Promise<Completion>): Promise<Completion> {
		const completion = await pendingCompletion;
		this.#unmeasuredCounts.sent++;
		if (isFailed(completion)) this.#unmeasuredCounts.failed++;
		this.#hasTimedOut = completion.outcome === 'timeout';
		this.run.recorder.record({type: 'learned', method: {unmeasured_requests: {...this.#unmeasuredCounts}}});
		await this.#liveness.recordCompletion(completion);
		return completion;
	}

	#sendUnmeasured(messages: PlainTextMessage[], generationOptions: GenerationOptions): Promise<Completion> {
		return this.#recordUnmeasured(this.run.session.sendRequest({messages}, {allowEmpty: true, ...generationOptions}));
	}

	async #warmUp(): Promise<void> {
		const {recorder, session} = this.run;
		recorder.phase = 'warming up';
		const content = `${generateNonce()}\nName the planets in order.`;
		const {first_s, sent_s} = await this.#sendUnmeasured([{role: 'user', content}], {maxTokens: 4, keepText: true});
		if (first_s)
			session.updateServerInfo({base_ttft_s: Math.min(first_s - sent_s, session.server.base_ttft_s ?? first_s)});
	}

	async #countPromptTokens(messages: PlainTextMessage[]): Promise<number | null> {
		const {clock, signal} = this.run;
		for (let attempt = 0; attempt < 4 && !signal.aborted && !this.#hasTimedOut; attempt++) {
			const completion = await this.#sendUnmeasured(messages, {maxTokens: 1, thinking: false});
			// A response can fail after its `usage` has arrived.
			if (completion.usage.prompt !== null || completion.outcome === 'ok' || completion.status === 400)
				return completion.usage.prompt;
			await sleep(clock, 0.05 * attempt, signal);
		}
		return null;
	}

	async #getCalibratedCorpus(maxPromptTokens: number): Promise<Corpus> {
		const {recorder, session, seed} = this.run;
		const largestTokens = Math.min(maxPromptTokens, fullCorpusTokens);
		if (this.#corpus?.corpus.calibrated && this.#corpus.largestTokens >= largestTokens) return this.#corpus.corpus;
		recorder.phase = 'sizing the prompts';
		const tokenCounters = {
			countByTokenizer: async (text: string) => (await session.tokenize(text))?.count ?? null,
			countByUsage: (messages: PlainTextMessage[]) => this.#countPromptTokens(messages),
		};
		const corpus = await calibrateCorpus(tokenCounters, seed, largestTokens);
		if (session.server.dropped_fields.includes(systemRoleMarker)) corpus.systemRole = 'user';
		recorder.record({type: 'learned', method: {prompts_calibrated: corpus.calibrated}});
		this.#corpus = {corpus, largestTokens};
		return corpus;
	}

	async #runLevel(
		step: number,
		kind: string,
		plan: PlannedLevel,
		params: unknown,
		body: (level: RunningLevel) => Promise<unknown>,
	) {
		const {recorder, session, monitor, clock} = this.run;
		const runSignal = this.run.signal;
		recorder.phase = null;
		await monitor.waitForCounters(runSignal);
		if (runSignal.aborted) return false;
		const location = {step, level: plan.name, level_index: this.#startedLevelCount++};
		const skipController = new AbortController();
		const {signal} = skipController;
		setMaxListeners(0, signal);
		this.#skipController = skipController;

		const measureRequest: RunningLevel['measure'] = async (intent, sendRequest) => {
			const {agent = null, turn = null, promptTokens, outputTokens = 0} = intent;
			const tokens = promptTokens === undefined ? null : promptTokens + outputTokens;
			const inFlightRequest: InFlightRequestState = {agent, turn, tokens, sent_s: clock.now(), decoding: false};
			const wasAlreadyAborted = signal.aborted;
			recorder.inFlight.add(inFlightRequest);
			const completion = await sendRequest({
				signal,
				onSent: sent_s => Object.assign(inFlightRequest, {sent_s}),
				onFirstOutput: () => Object.assign(inFlightRequest, {decoding: true}),
			});
			recorder.inFlight.delete(inFlightRequest);
			const record = buildRequestRecord(location, intent, completion, session.server.block_size);
			if (isOverContextLength(completion)) {
				await this.#recordUnmeasured(Promise.resolve(completion));
				recorder.record({type: 'over_window', requests: 1});
				return {reply: completion, record, exceedsContextLength: true};
			}
			const measurement = {reply: completion, record, exceedsContextLength: false};
			if (!wasAlreadyAborted) recorder.record({type: 'request', t_s: clock.now(), request: record});
			await (intent.toDestination ? this.#destinationLiveness : this.#liveness)?.recordCompletion(completion);
			if (!monitor.usesCountersForHitRate || plan.back_to_back) return measurement;
			// At concurrency 1, scraping before and after a request yields its exact cached token count.
			if (plan.concurrency === 1) {
				const from_s = clock.now();
				await monitor.waitForCounters(signal);
				recorder.record({type: 'paused', from_s, to_s: clock.now()});
			} else monitor.sampleIfOlderThan(0.2);
			return measurement;
		};

		recorder.record({type: 'level', t_s: clock.now(), step, kind, plan, params});
		await body({
			clock,
			signal,
			measure: measureRequest,
			recordOverContextLength: requests => recorder.record({type: 'over_window', requests}),
		});
		this.#skipController = null;
		const levelStatus = runSignal.aborted ? 'interrupted' : signal.aborted ? 'skipped' : 'done';
		await monitor.waitForCounters(runSignal);
		recorder.record({type: 'level_end', t_s: clock.now(), how: levelStatus});
		return levelStatus === 'done';
	}
}
