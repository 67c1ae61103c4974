/** Runs the trials of each condition, and repeats them while an incorrect answer could be chance. */

import {computeRatio} from '../../base/statistics.ts';
import type {ClaimStatus} from '../../schema/claims.ts';
import type {MeasuredRequest, RunningLevel, StepKindContext} from '../workload.ts';
import type {Condition} from './conditions.ts';
import {chooseDepth, type Depth} from './depth.ts';
import {evaluateConditions, filterTrials, hasMisses, isModelCapable, minDepthFailureTrials} from './evaluate.ts';
import type {IntegrityRecords, Trial} from './schema.ts';
import type {IntegrityStep} from './settings.ts';
import {
	createUnscoredResult,
	getOutputLimit,
	isTooLongForModel,
	type Task,
	type TaskRunner,
	type TaskScore,
} from './task.ts';

/** Prompt size of the `control` and `batch` conditions. */
export const shortPromptTokens = 200;
const shortDepth: Depth = {promptTokens: shortPromptTokens, limitedBy: null};
/** Large enough that prefill, not the network, dominates TTFT. */
const prefillProbeTokens = 1024;
/** If a short prompt's TTFT exceeds this, prefill dominates it already, and the probe is skipped. */
const reliableTtft_s = 2;
/** After the first incorrect answer, `control` is repeated up to these counts: to rate the model, and as a reference. */
const controlTrialCounts = {rating: 3, reference: 8};
const roundLimits = {min: minDepthFailureTrials, max: 6};

/** Uses TTFT if the server reports no cached tokens. */
const isCacheHit = (cold: MeasuredRequest['record'], warm: MeasuredRequest['record']) =>
	warm.cached_tokens === null
		? (computeRatio(warm.ttft_s, cold.ttft_s) ?? 1) < 0.5
		: warm.cached_tokens > Math.max(cold.cached_tokens ?? 0, shortPromptTokens);

export class TrialRunner {
	readonly #trials: Trial[] = [];
	/** The highest rate measured so far. It is a lower bound, because TTFT includes more than prefill. */
	#prefill_tok_s: number | null = null;

	constructor(
		readonly step: IntegrityStep,
		readonly context: StepKindContext<IntegrityRecords>,
		readonly taskRunner: TaskRunner,
	) {}

	hasFailed(condition: Condition): boolean {
		return this.#hasStatus(condition, 'fail');
	}

	async runControl(level: RunningLevel): Promise<void> {
		await this.#runShortTrial(level, 'control');
		if (this.#isUndecided('control')) await this.#extendControl(level, controlTrialCounts.rating);
	}

	/** Runs `depth` and `cached` in pairs with the same prompt, so that they share one prefill. */
	async runDepthAndCached(level: RunningLevel): Promise<void> {
		const isRateUncertain = (this.#prefill_tok_s ?? 0) * reliableTtft_s > shortPromptTokens;
		if (this.#chooseDepth().limitedBy === 'time' && isRateUncertain) await this.#probePrefillRate(level);
		let depth = this.#chooseDepth();
		await this.#repeatUntilDecided(level, ['depth', 'cached'], async () => {
			let task = await this.taskRunner.buildTask(depth.promptTokens);
			let cold = await this.taskRunner.sendTask(level, task);
			while (isTooLongForModel(cold) && depth.promptTokens > prefillProbeTokens) {
				// The rejection may have stated the context length.
				const fittingTokens = this.#chooseDepth().promptTokens;
				const promptTokens = fittingTokens < depth.promptTokens ? fittingTokens : depth.promptTokens >> 1;
				depth = {promptTokens, limitedBy: 'context_length'};
				task = await this.taskRunner.buildTask(promptTokens);
				cold = await this.taskRunner.sendTask(level, task);
			}
			this.#recordResponse('depth', depth, task, cold);
			if (cold.reply.outcome !== 'ok' || this.hasFailed('depth')) return;
			const warm = await this.taskRunner.sendTask(level, task);
			if (warm.reply.outcome !== 'ok' || isCacheHit(cold.record, warm.record))
				return this.#recordResponse('cached', depth, task, warm);
			this.#recordTrial('cached', depth, createUnscoredResult('the repeated prompt did not hit the prefix cache'));
		});
	}

	runBatch(level: RunningLevel): Promise<void> {
		return this.#repeatUntilDecided(level, ['batch'], () => this.#runShortTrial(level, 'batch', this.step.batch_size));
	}

	#hasStatus(condition: Condition, ...statuses: ClaimStatus[]): boolean {
		return evaluateConditions(this.#trials).some(row => row.condition === condition && statuses.includes(row.status));
	}

	#chooseDepth(): Depth {
		return chooseDepth(this.step, this.context.session, getOutputLimit(this.context), this.#prefill_tok_s);
	}

	#updatePrefillRate({record}: MeasuredRequest): void {
		const prefill_tok_s = computeRatio(record.prompt_tokens, record.ttft_s);
		if (prefill_tok_s !== null) this.#prefill_tok_s = Math.max(prefill_tok_s, this.#prefill_tok_s ?? 0);
	}

	async #probePrefillRate(level: RunningLevel): Promise<void> {
		const task = await this.taskRunner.buildTask(prefillProbeTokens);
		this.#updatePrefillRate(await this.taskRunner.sendTask(level, task, {maxTokens: 1}));
	}

	async #runShortTrial(level: RunningLevel, condition: Condition, concurrency = 1): Promise<void> {
		const tasks = await Promise.all(
			Array.from({length: concurrency}, () => this.taskRunner.buildTask(shortPromptTokens)),
		);
		await Promise.all(
			tasks.map(async (task, index) => {
				const measured = await this.taskRunner.sendTask(level, task, {agent: index + 1});
				this.#updatePrefillRate(measured);
				this.#recordResponse(condition, shortDepth, task, measured);
			}),
		);
	}

	#isUndecided(condition: Condition): boolean {
		const isSuspect = (trial: Trial) => hasMisses(trial) || trial.defects.length > 0;
		return !this.#hasStatus(condition, 'fail', 'warning') && filterTrials(this.#trials, condition).some(isSuspect);
	}

	async #extendControl(level: RunningLevel, trialCount: number): Promise<void> {
		while (
			filterTrials(this.#trials, 'control').length < trialCount &&
			!level.signal.aborted &&
			!this.hasFailed('control')
		)
			await this.#runShortTrial(level, 'control');
	}

	/** Rounds beyond `roundLimits.min` start only while the total time is below twice `max_prefill_s`. */
	async #repeatUntilDecided(
		level: RunningLevel,
		conditions: Condition[],
		runRound: () => Promise<void>,
	): Promise<void> {
		const deadline_s = level.clock.now() + 2 * this.step.max_prefill_s;
		const needsEvidence = () =>
			!level.signal.aborted &&
			isModelCapable(this.#trials) &&
			!conditions.some(condition => this.#hasStatus(condition, 'fail', 'warning')) &&
			conditions.some(condition => this.#isUndecided(condition));
		await runRound();
		for (let round = 2; round <= roundLimits.max && needsEvidence(); round++) {
			if (round > roundLimits.min && level.clock.now() > deadline_s) return;
			await this.#extendControl(level, Math.min(2 * round, controlTrialCounts.reference));
			if (needsEvidence()) await runRound();
		}
	}

	#recordResponse(condition: Condition, depth: Depth, task: Task, measured: MeasuredRequest): void {
		if (measured.reply.outcome === 'aborted') return;
		this.#recordTrial(condition, depth, this.taskRunner.scoreResponse(task, measured));
	}

	#recordTrial(condition: Condition, {promptTokens, limitedBy}: Depth, score: TaskScore): void {
		const trial = {condition, context_tokens: promptTokens, limited_by: limitedBy, ...score};
		this.#trials.push(trial);
		this.context.recordRow(trial);
	}
}
