/** Runs a team step's levels: the developer counts that the step lists, or those chosen by the capacity search. */
import {formatPlural} from '../../base/format.ts';
import {limits} from '../../base/limits.ts';
import {clampToRange, computeSum} from '../../base/statistics.ts';
import type {PlannedLevel} from '../../schema/level.ts';
import {toUniqueList} from '../fields.ts';
import type {StepKindContext} from '../workload.ts';
import {evaluateSlo, getLevelSloOutcome} from './evaluate-slo.ts';
import {defaultElasticity, extrapolateCapacity} from './extrapolate-capacity.ts';
import {runLevel} from './load/run-level.ts';
import {
	assignSessions,
	estimateWarmUpSeconds,
	type ResidentTokens,
	type SessionAssignment,
	warmUpCache,
} from './load/warm-cache.ts';
import {CapacityPredictor, type TeamTrial} from './model/predictor.ts';
import {refitModel} from './model/refit.ts';
import {selectRepresentativeSeed} from './model/representative-seed.ts';
import {selectNextLevel, type TestedLevel} from './next-level.ts';
import type {PreparedTeam} from './prepare.ts';
import type {TeamProgress} from './progress.ts';
import type {TeamRecords} from './schema.ts';
import type {TeamStep} from './settings.ts';
import {createStartStates, type WorkloadSample} from './work/workload-source.ts';

/**
 * Time budget of a search, excluding cache warm-up between levels, and the number of levels that it is divided among.
 */
const timeBudget = {search_s: 510, levelCount: 3};

/** Bounds on the number of requests per level, regardless of the time budget. */
const levelRequestLimits = {min: 60, minAtLowElasticity: 300, minPerDeveloper: 3, max: 600};

/**
 * Number of consecutive requests after which the load has settled. A level starts with an empty queue and overshoots
 * once; the higher the prefill utilization, the longer that backlog takes to drain.
 */
const getSettlingRequests = (prefillUtilization: number) =>
	clampToRange(1 / Math.max(0, 1 - prefillUtilization), 1.5, 3);

/** A level with more requests than this is representative without seed selection. */
const maxRequestsForSeedSelection = 2000;

/**
 * If a team gets `minCachedHitRatio` of its expected hits, its contexts cannot exceed `maxOversubscription` times the
 * true KV cache capacity.
 */
const minCachedHitRatio = 0.9;
const maxOversubscription = 1.2;

/** Initial developer count for the model's capacity search. */
const initialGuess = 16;

export class TeamCapacitySearch {
	#predictor: CapacityPredictor;
	#predictedCapacity = initialGuess;
	readonly #testedLevels: TestedLevel[] = [];
	/** Time budget per level, set once the first level's warm-up time is known. */
	#levelBudget_s: number | null = null;
	/** The most tokens observed in the KV cache. */
	#residentTokens: ResidentTokens = {tokens: 0, hasOverflowed: false};

	constructor(
		readonly step: TeamStep,
		readonly context: StepKindContext<TeamRecords>,
		readonly team: PreparedTeam,
		readonly progress: TeamProgress,
	) {
		this.#predictor = new CapacityPredictor(team.model, team.traffic, step.slo, context.seed);
	}

	async run(): Promise<void> {
		const {step} = this;
		if (step.developers !== 'auto') {
			const counts = toUniqueList(step.developers).sort((a, b) => a - b);
			for (const [index, developers] of counts.entries()) {
				await this.#runLevel(developers, counts.slice(index + 1));
				if (this.context.signal.aborted) return;
			}
			return;
		}
		for (let shouldContinue = true; shouldContinue;) {
			this.#predictedCapacity = this.#predictor.findCapacity(step.max_developers, this.#predictedCapacity);
			const developers = selectNextLevel(this.#testedLevels, this.#predictedCapacity, step.max_developers);
			// The full prediction takes one or two seconds, so it is computed only before the first level and after the last.
			if (developers === null || this.#testedLevels.length === 0)
				this.progress.updateParams({predicted: this.#predictor.predict(step.max_developers, this.#predictedCapacity)});
			if (developers === null) return;
			const expected = {
				developers,
				meetsSlo: developers <= this.#predictedCapacity,
				predicted: this.#predictedCapacity,
			};
			const followingCount = selectNextLevel(
				[...this.#testedLevels, expected],
				this.#predictedCapacity,
				step.max_developers,
			);
			shouldContinue = await this.#runLevel(developers, followingCount === null ? [] : [followingCount]);
		}
	}

	#buildTrial(developers: number): TeamTrial {
		const {call_s, requestsPerSecond, prefillUtilization} = this.#predictor.estimatePace(developers);
		const workloadSample = {
			developers,
			call_s,
			seed: this.context.seed * (limits.agents + 1) + developers,
			ages: 'even' as const,
		};
		const settle_s = call_s * getSettlingRequests(prefillUtilization);
		this.#levelBudget_s ??=
			(timeBudget.search_s - this.progress.elapsed_s - this.#estimateWarmUpSeconds(workloadSample)) /
			timeBudget.levelCount;
		const minDuration_s = this.#getMinRequests(developers) / requestsPerSecond;
		const budgetedDuration_s = Math.min(this.#levelBudget_s - settle_s, levelRequestLimits.max / requestsPerSecond);
		return {
			...workloadSample,
			settle_s,
			measured_s: this.step.duration_s ?? Math.max(minDuration_s, budgetedDuration_s),
		};
	}

	/** Halving the elasticity quadruples the number of requests needed to distinguish two developer counts. */
	#getMinRequests(developers: number): number {
		const elasticity =
			this.step.developers === 'auto'
				? this.#predictor.getElasticityAt(this.#predictedCapacity || 1)
				: defaultElasticity;
		const requiredRequests = Math.min(
			levelRequestLimits.min * (defaultElasticity / elasticity) ** 2,
			levelRequestLimits.minAtLowElasticity,
		);
		return Math.max(requiredRequests, developers * levelRequestLimits.minPerDeveloper);
	}

	#assignSessions = (trial: WorkloadSample) =>
		assignSessions(this.team.getDevelopers(trial.developers), createStartStates(this.team.traffic, trial));

	#estimateWarmUpSeconds = (trial: WorkloadSample) =>
		estimateWarmUpSeconds(this.#predictor.model, this.#assignSessions(trial));

	#planLevel({developers, settle_s, measured_s}: TeamTrial, warmUp_s: number): PlannedLevel {
		const {mean_context_tokens, growth_tokens, output_tokens} = this.team.traffic.description;
		const requests = Math.round((settle_s + measured_s) * this.#predictor.estimatePace(developers).requestsPerSecond);
		return {
			name: formatPlural(developers, 'developer'),
			role: 'load',
			concurrency: developers,
			requests,
			prompt_tokens: requests * mean_context_tokens,
			uncached_tokens: requests * (growth_tokens ?? 0),
			output_tokens: requests * (output_tokens ?? 0),
			back_to_back: true,
			duration_s: settle_s + measured_s,
			lead_s: warmUp_s,
		};
	}

	/** Warms the cache for a level and runs it. Resolves to false if the search cannot continue. */
	async #runLevel(developers: number, laterCounts: number[]): Promise<boolean> {
		const {context, step, progress} = this;
		const baseTrial = this.#buildTrial(developers);
		const trial =
			this.#planLevel(baseTrial, 0).requests > maxRequestsForSeedSelection
				? baseTrial
				: selectRepresentativeSeed(this.#predictor, baseTrial);
		const warmUp_s = this.#estimateWarmUpSeconds(trial);
		const plan = this.#planLevel(trial, warmUp_s);
		const laterTrials = laterCounts.map(count => this.#buildTrial(count));
		progress.setExpectedLevels([
			plan,
			...laterTrials.map(laterTrial =>
				this.#planLevel(laterTrial, Math.max(0, this.#estimateWarmUpSeconds(laterTrial) - warmUp_s)),
			),
		]);

		const assignments = this.#assignSessions(trial);
		const {model} = this.#predictor;
		const shouldMeasureCache =
			step.developers === 'auto' && model.hasPrefixCache && model.replicas === 1 && !this.#residentTokens.hasOverflowed;
		if (
			!(await warmUpCache(
				context,
				model,
				assignments,
				shouldMeasureCache ? residentTokens => this.#recordKvCacheSize(residentTokens) : null,
			))
		)
			return true;

		progress.startLevel(plan);
		const levelResult = await runLevel(context, {
			plan,
			trial,
			assignments,
			slo: step.slo,
			canEndEarly: !step.duration_s,
		});
		if (!levelResult) return false;
		const sloResult = evaluateSlo(levelResult.calls, step.slo);
		const isSloMet = getLevelSloOutcome(sloResult, levelResult);
		if (isSloMet === null || context.signal.aborted) return false;
		const extrapolateAt = (bound: 'low' | 'share') => Math.floor(extrapolateCapacity(developers, sloResult, bound));
		this.#testedLevels.push({
			developers,
			meetsSlo: isSloMet,
			predicted: this.#predictedCapacity,
			estimatedCapacity: extrapolateAt('share'),
			capacityUpperBound: extrapolateAt('low'),
		});
		// With fast prefill a team can meet the SLO without cache hits, so the hit rate is checked separately.
		const wasCached =
			levelResult.relativeHitRate === null
				? developers > this.#predictedCapacity
				: levelResult.relativeHitRate >= minCachedHitRatio;
		if (isSloMet && wasCached) this.#recordCacheFit(assignments);
		if (step.developers === 'auto') this.#predictor = refitModel(this.#predictor, levelResult.trial, levelResult.calls);
		return true;
	}

	/** A team that was served from the cache fits in it, which overrides any reported or probed KV cache capacity. */
	#recordCacheFit(assignments: SessionAssignment[]): void {
		const {model} = this.#predictor;
		const tokens = computeSum(assignments.map(({start}) => start.context - model.sharedTokens)) ?? 0;
		if (tokens <= model.kvCacheTokens * maxOversubscription) return;
		this.#predictor = this.#predictor.withModel({...model, kvCacheTokens: Number.POSITIVE_INFINITY});
	}

	/** Returns false if the measured KV cache capacity differs from the one for which the level was chosen. */
	#recordKvCacheSize(residentTokens: ResidentTokens): boolean {
		const {model} = this.#predictor;
		const {calibration} = this.progress.params;
		this.#residentTokens = residentTokens;
		if (residentTokens.hasOverflowed && calibration)
			this.progress.updateParams({calibration: {...calibration, pool_tokens: residentTokens.tokens}});
		// The probe measures the KV cache capacity only to within one conversation.
		const toleranceTokens = this.team.traffic.description.mean_context_tokens;
		const matchesModel = residentTokens.hasOverflowed
			? Math.abs(residentTokens.tokens - model.kvCacheTokens) <= toleranceTokens
			: residentTokens.tokens <= model.kvCacheTokens + toleranceTokens;
		if (matchesModel) return true;
		const kvCacheTokens = residentTokens.hasOverflowed ? residentTokens.tokens : Number.POSITIVE_INFINITY;
		this.#predictor = this.#predictor.withModel({...model, kvCacheTokens});
		this.#levelBudget_s = null;
		return false;
	}
}
