/** Specification of one team level: a developer count to run under load. */
import {setMaxListeners} from 'node:events';
import {sleep} from '../../../base/clock.ts';
import {computeRatio} from '../../../base/statistics.ts';
import type {Slo} from '../../../schema/fields.ts';
import type {PlannedLevel} from '../../../schema/level.ts';
import type {RequestRecord} from '../../../schema/request.ts';
import {computeExpectedHitRate, computeHitRate} from '../../../server/analysis/hit-rate.ts';
import {waitForRetryAfter} from '../../retry-after.ts';
import {createPromptSender} from '../../send-prompt.ts';
import type {RunningLevel, StepKindContext} from '../../workload.ts';
import {getCountedRequests} from '../counted-requests.ts';
import {getOverdueRequests, isConclusiveEarly, type RequestTiming} from '../evaluate-slo.ts';
import type {TeamTrial} from '../model/predictor.ts';
import type {TeamRecords} from '../schema.ts';
import type {SessionAssignment} from './warm-cache.ts';

export type TeamLevelSpec = {
	plan: PlannedLevel;
	trial: TeamTrial;
	assignments: SessionAssignment[];
	slo: Slo;
	canEndEarly: boolean;
};

/** The trial as it actually ran, which is shorter if it ended early, and the counted requests. */
export type TeamLevelResult = {
	trial: TeamTrial;
	calls: RequestTiming[];
	isWhole: boolean;
	isTruncated: boolean;
	/** Actual hit rate divided by that of a perfect cache. Null if the server reports no cached tokens. */
	relativeHitRate: number | null;
};

/**
 * The level's duration is split into `total` intervals; early termination is checked after each, starting at interval
 * `first`.
 */
const checkpoints = {total: 24, first: 6};

/**
 * Concurrent requests have correlated latencies, so a level must last at least this many request durations to be
 * conclusive.
 */
const minSequentialRequests = 4;

/**
 * Ends a level at this multiple of its planned requests: a server much faster than its model need not be loaded for the
 * full duration.
 */
const maxRequestsOverPlan = 1.5;

class TeamLevelRunner {
	readonly requests: RequestRecord[] = [];
	readonly #endController = new AbortController();
	readonly #signal: AbortSignal;
	readonly #inFlight = new Set<{sent_s: number; ttft_s: number | null; output_tokens: number}>();

	constructor(
		readonly context: StepKindContext<TeamRecords>,
		readonly level: RunningLevel,
		readonly spec: TeamLevelSpec,
	) {
		this.#signal = AbortSignal.any([level.signal, this.#endController.signal]);
		setMaxListeners(0, this.#signal);
	}

	async run(): Promise<TeamRecords['row']> {
		const {clock} = this.level;
		const {trial, assignments, slo, plan, canEndEarly} = this.spec;
		const settled_s = clock.now() + trial.settle_s;
		const getInFlightRequests = () =>
			[...this.#inFlight].map(({sent_s, ...request}) => ({...request, age_s: clock.now() - sent_s}));
		const developersDone = Promise.all(assignments.map(assignment => this.#runDeveloper(assignment)));
		for (let checkpoint = checkpoints.first; checkpoint <= checkpoints.total && !this.#signal.aborted; checkpoint++) {
			await sleep(clock, settled_s + (trial.measured_s * checkpoint) / checkpoints.total - clock.now(), this.#signal);
			if (!canEndEarly) continue;
			const calls = [
				...getCountedRequests(this.requests, settled_s),
				...getOverdueRequests(getInFlightRequests(), slo),
			];
			const isConclusive =
				clock.now() - settled_s >= trial.call_s * minSequentialRequests && isConclusiveEarly(calls, slo, plan.requests);
			if (isConclusive || calls.length > plan.requests * maxRequestsOverPlan) break;
		}
		const levelEnd = {settled_s, ended_s: clock.now(), open: getInFlightRequests()};
		this.#endController.abort();
		await developersDone;
		return levelEnd;
	}

	/** Wraps the level's `measure` so that requests are also aborted when the level ends. */
	readonly #measure: RunningLevel['measure'] = async (intent, sendRequest) => {
		const {clock} = this.level;
		const request = {sent_s: clock.now(), ttft_s: null as number | null, output_tokens: intent.outputTokens ?? 0};
		this.#inFlight.add(request);
		const measured = await this.level.measure(intent, hooks =>
			sendRequest({
				...hooks,
				signal: this.#signal,
				onFirstOutput: () => {
					request.ttft_s = clock.now() - request.sent_s;
					hooks.onFirstOutput();
				},
			}),
		);
		this.#inFlight.delete(request);
		return measured;
	};

	async #runDeveloper({developer, start}: SessionAssignment): Promise<void> {
		const {clock} = this.level;
		const signal = this.#signal;
		const sendRequest = createPromptSender(this.context, developer.agent.promptBuilder, {
			...this.level,
			measure: this.#measure,
		});
		let previousContext = start.context;
		for (let turn = 1; ; turn++) {
			const request = start.calls.next().value;
			await sleep(clock, request.pause_s, signal);
			if (signal.aborted) return;
			const prompt = developer.buildNextPrompt(request, previousContext);
			previousContext = request.context;
			const {reply, record, exceedsContextLength} = await sendRequest({
				prompt,
				writer: developer.writer,
				agent: developer.number,
				turn,
				userTurn: request.userTurn,
				maxTokens: request.output,
				forced: true,
				thinking: false,
			});
			if (!exceedsContextLength) this.requests.push(record);
			if (reply.outcome === 'ok') continue;
			// Wait after a failure, because a rejection returns immediately and the developer would otherwise send requests
			// too fast.
			await Promise.all([waitForRetryAfter(reply, {clock, signal}), sleep(clock, this.spec.trial.call_s, signal)]);
		}
	}
}

/** Returns null if the run was stopped before the level began. */
export async function runLevel(
	context: StepKindContext<TeamRecords>,
	spec: TeamLevelSpec,
): Promise<TeamLevelResult | null> {
	const {plan, trial, slo} = spec;
	let levelResult: Omit<TeamLevelResult, 'isWhole'> | undefined;
	const isComplete = await context.runLevel(
		plan,
		{developers: trial.developers, settle_s: trial.settle_s},
		async level => {
			const runner = new TeamLevelRunner(context, level, spec);
			const levelEnd = await runner.run();
			context.recordRow(levelEnd);
			levelResult = {
				trial: {...trial, measured_s: Math.max(0, levelEnd.ended_s - levelEnd.settled_s)},
				calls: [...getCountedRequests(runner.requests, levelEnd.settled_s), ...getOverdueRequests(levelEnd.open, slo)],
				isTruncated: runner.requests.some(request => request.truncated),
				relativeHitRate: computeRatio(computeHitRate(runner.requests).rate, computeExpectedHitRate(runner.requests)),
			};
		},
	);
	return levelResult ? {...levelResult, isWhole: isComplete} : null;
}
