/** Uses a server model to predict how many developers the server sustains, and how a short trial would go. */
import {clampToRange, computeMean} from '../../../base/statistics.ts';
import type {Slo} from '../../../schema/fields.ts';
import {
	computeP25DecodeRate,
	computeP95,
	evaluateSlo,
	getOverdueRequests,
	type RequestTiming,
} from '../evaluate-slo.ts';
import {estimateElasticity} from '../extrapolate-capacity.ts';
import type {TeamPrediction} from '../schema.ts';
import {createStartStates, type TeamWorkloadSource, type WorkloadSample} from '../work/workload-source.ts';
import {computeCostSeconds, computePrefillSeconds, type ServerModel} from './server-model.ts';
import {simulateTeam} from './simulate.ts';

/** A workload sample, with its settling time and the duration over which requests are counted. */
export type TeamTrial = WorkloadSample & {settle_s: number; measured_s: number};

/**
 * A long run simulates about this many requests, as independent replications whose first few requests are discarded.
 */
const longRunRequests = 8000;
const replicationLimits = {min: 3, max: 10, minRequests: 500, requestsPerDeveloper: 25, warmUpRequestsPerDeveloper: 2};

/** A prediction does not distinguish developer counts closer than this fraction. */
const resolution = 0.03;

/** The stricter SLO divides latency limits by `time` and multiplies the decode rate by `rate`. */
const otherSloFactors = {time: 2, rate: 1.5};

/** Elasticity is measured between counts this fraction below and above the capacity. */
const elasticitySpan = 0.1;

const curveRatios = [0.25, 0.5, 0.75, 0.9, 1.1, 1.25];

type LongRunResult = {calls: RequestTiming[]; call_s: number; requestsPerSecond: number; prefillUtilization: number};

function scaleSlo(slo: Slo, strictness: 1 | -1): Slo {
	const scaledEntries = Object.entries(slo).map(([key, value = 0]) => {
		const factor = key === 'decode_tok_s' ? otherSloFactors.rate : 1 / otherSloFactors.time;
		return [key, Number((value * factor ** strictness).toPrecision(2))];
	});
	return Object.fromEntries(scaledEntries);
}

export class CapacityPredictor {
	readonly #longRuns = new Map<number, LongRunResult>();

	constructor(
		readonly model: ServerModel,
		readonly traffic: TeamWorkloadSource,
		readonly slo: Slo,
		readonly seed: number,
	) {}

	withModel(model: ServerModel): CapacityPredictor {
		return new CapacityPredictor(model, this.traffic, this.slo, this.seed);
	}

	/**
	 * Returns the mean request latency, request rate and prefill utilization. An overloaded server is evaluated at its
	 * capacity instead.
	 */
	estimatePace(developers: number): Omit<LongRunResult, 'calls'> {
		return this.getLongRun(Math.max(1, this.findCapacity(developers, developers)));
	}

	getLongRun(developers: number): LongRunResult {
		const result = this.#longRuns.get(developers) ?? this.#simulateLongRun(developers);
		this.#longRuns.set(developers, result);
		return result;
	}

	canSustain(developers: number, slo = this.slo): boolean {
		return evaluateSlo(this.getLongRun(developers).calls, slo).isMet === true;
	}

	/**
	 * Returns the largest developer count up to `maxDevelopers` that meets `slo` in a long run. The search starts at
	 * `initialGuess`.
	 */
	findCapacity(maxDevelopers: number, initialGuess: number, slo = this.slo): number {
		let maxPassing = 0;
		let minFailing = maxDevelopers + 1;
		let developerCount = Math.max(1, Math.min(initialGuess, maxDevelopers));
		for (let step = 0.1; minFailing - maxPassing > Math.max(1, maxPassing * resolution); step *= 2) {
			if (this.canSustain(developerCount, slo)) maxPassing = developerCount;
			else minFailing = developerCount;
			const isBracketed = maxPassing > 0 && minFailing <= maxDevelopers;
			const nextGuess = maxPassing > 0 ? Math.ceil(maxPassing * (1 + step)) : Math.floor(minFailing / (1 + step));
			developerCount = Math.max(
				maxPassing + 1,
				Math.min(minFailing - 1, isBracketed ? Math.round((maxPassing + minFailing) / 2) : nextGuess),
			);
		}
		return maxPassing;
	}

	predict(maxDevelopers: number, initialGuess: number): TeamPrediction {
		const developers = this.findCapacity(maxDevelopers, initialGuess);
		const predictForSlo = (name: 'stricter' | 'looser', slo: Slo) => ({
			name,
			slo,
			developers: this.findCapacity(maxDevelopers, developers, slo),
		});
		const other_slos = [
			predictForSlo('stricter', scaleSlo(this.slo, 1)),
			predictForSlo('looser', scaleSlo(this.slo, -1)),
		];
		const counts = new Set([
			1,
			developers,
			developers + 1,
			...curveRatios.map(capacityRatio => Math.round(capacityRatio * developers)),
		]);
		const curve = [...counts]
			.filter(developerCount => developerCount >= 1 && developerCount <= maxDevelopers)
			.sort((a, b) => a - b)
			.map(developerCount => {
				const {calls} = this.getLongRun(developerCount);
				return {
					developers: developerCount,
					ttft_p95_s: computeP95(calls, 'ttft_s'),
					decode_p25_tok_s: computeP25DecodeRate(calls),
				};
			});
		const kept_together = this.model.lacksSessionAffinity
			? this.withModel({...this.model, lacksSessionAffinity: false}).findCapacity(maxDevelopers, developers)
			: null;
		return {developers, steepness: this.getElasticityAt(developers), curve, kept_together, other_slos};
	}

	/** Returns the exponent with which the odds of an SLO violation grow with the developer count, near `developers`. */
	getElasticityAt(developers: number): number {
		const getDataPoint = (developerCount: number) => ({
			developers: developerCount,
			sloResult: evaluateSlo(this.getLongRun(developerCount).calls, this.slo),
		});
		const delta = Math.max(1, Math.round(developers * elasticitySpan));
		return estimateElasticity(getDataPoint(Math.max(1, developers - delta)), getDataPoint(developers + delta));
	}

	/** Simulates `trial` and returns the requests that would be counted. */
	replay(trial: TeamTrial): RequestTiming[] {
		const stopCondition = {until_s: trial.settle_s + trial.measured_s, calls: Number.POSITIVE_INFINITY};
		const {completedRequests, inFlightRequests} = simulateTeam(
			this.model,
			this.traffic,
			createStartStates(this.traffic, trial),
			stopCondition,
		);
		return [
			...completedRequests.filter(request => request.ended_s >= trial.settle_s),
			...getOverdueRequests(inFlightRequests, this.slo),
		];
	}

	#simulateLongRun(developers: number): LongRunResult {
		const {model, traffic} = this;
		const {mean_context_tokens: contextTokens, growth_tokens, output_tokens} = traffic.description;
		const token_s = model.step_s + computeCostSeconds(model.stream, 1, contextTokens);
		const unloadedLatency_s =
			computePrefillSeconds(model, contextTokens - (growth_tokens ?? 0), contextTokens) +
			(output_tokens ?? 1) * token_s;
		const warmUpRequests = developers * replicationLimits.warmUpRequestsPerDeveloper;
		const measuredRequests = Math.max(
			replicationLimits.minRequests,
			developers * replicationLimits.requestsPerDeveloper,
		);
		const replications = clampToRange(
			Math.round(longRunRequests / measuredRequests),
			replicationLimits.min,
			replicationLimits.max,
		);
		const stopCondition = {until_s: Number.POSITIVE_INFINITY, calls: warmUpRequests + measuredRequests};
		const calls: RequestTiming[] = [];
		let total_s = 0;
		let prefillUtilization = 0;
		for (let replication = 0; replication < replications; replication++) {
			const seed = -(this.seed * replicationLimits.max + replication) - 1;
			const starts = createStartStates(traffic, {
				developers,
				seed,
				call_s: Math.max(unloadedLatency_s, 1e-3),
				ages: 'independent',
			});
			const {completedRequests, ...simulation} = simulateTeam(model, traffic, starts, stopCondition);
			prefillUtilization += simulation.prefillUtilization / replications;
			total_s += (completedRequests.at(-1)?.ended_s ?? 0) - (completedRequests[warmUpRequests - 1]?.ended_s ?? 0);
			for (const request of completedRequests.slice(warmUpRequests)) calls.push(request);
		}
		return {
			calls,
			call_s: computeMean(calls.map(request => request.e2e_s)) ?? 0,
			requestsPerSecond: calls.length / total_s,
			prefillUtilization,
		};
	}
}
