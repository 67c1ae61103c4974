import {BodyWriter} from '../../api/protocols/body-writer.ts';
import {computeMax, computeMedian, computeMin, computeSum} from '../../base/statistics.ts';
import type {PlannedLevel} from '../../schema/level.ts';
import type {RequestRecord} from '../../schema/request.ts';
import {computeCacheLookups} from '../../server/analysis/counters.ts';
import type {ServerSession} from '../../server/session.ts';
import {toUniqueList} from '../fields.ts';
import {createPromptSender} from '../send-prompt.ts';
import {testCache} from '../shared/cache-test/run.ts';
import type {CacheTestRow} from '../shared/cache-test/schema.ts';
import type {StepKindContext, StepWorkload} from '../workload.ts';
import {runAgents} from './agents.ts';
import {type CalibratedLoopVariant, calibrateVariants, type LoopVariant, planVariants} from './as/variants.ts';
import {type CompletedLoopLevel, hasUnexplainedMisses, needsCacheGainVerification} from './cache-test-trigger.ts';
import {computeResidentTokens, countAgentsThatFit} from './capacity/fit.ts';
import {findCapacity} from './capacity/search.ts';
import type {CacheMode, LoopParams, LoopRecords} from './schema.ts';
import type {LoopScript, ScriptedTurn} from './script.ts';
import {getCallsPerMessage, type LoopStep, loopSettings} from './settings.ts';

const getRequiredTokens = (turn: ScriptedTurn) => turn.context + turn.output;

const getFittingTurns = ({script}: LoopVariant, session: ServerSession) =>
	script.turns.filter(turn => session.fitsContextLength(getRequiredTokens(turn)));

const findLargestTurn = (variant: LoopVariant, session: ServerSession) =>
	getFittingTurns(variant, session)
		.sort((a, b) => getRequiredTokens(a) - getRequiredTokens(b))
		.at(-1);

/** Returns the variant with the longest context. An agent count that fits for it also fits for the others. */
function findLargestVariant<Variant extends LoopVariant>(variants: Variant[], session: ServerSession): Variant {
	const getMaxContext = (variant: LoopVariant) =>
		variant.calibration?.rejection ? -1 : (findLargestTurn(variant, session)?.context ?? 0);
	return variants.reduce((largestVariant, variant) =>
		getMaxContext(variant) > getMaxContext(largestVariant) ? variant : largestVariant,
	);
}

function describeWorkload(
	step: LoopStep,
	{turns}: LoopScript,
	turnsInContext: ScriptedTurn[],
	{engine}: ServerSession,
) {
	const {first_turn_tokens, growth_tokens, output_tokens, shared_tokens, think_s, replies, thinking} = step;
	const sizes = step.trace
		? {
				profile: step.profile ?? 'trace',
				session: null,
				turns_in_window: turnsInContext.length,
				context_min: computeMin(turns.map(turn => turn.context)),
				context_max: computeMax(turns.map(turn => turn.context)),
				output_tokens_p50: computeMedian(turns.map(turn => turn.output)),
			}
		: {first_turn_tokens, growth_tokens, output_tokens, system_words: null, tool_words: null};
	const ignore_eos = 'ignore_eos' in engine.fields.forced;
	const as = step.as && {as: toUniqueList(step.as).sort().join(', '), calls_per_message: getCallsPerMessage(step)};
	return {turns: turns.length, ...sizes, shared_tokens, think_s, replies, thinking, ignore_eos, ...as};
}

function planLevel(script: LoopScript, turnsInContext: ScriptedTurn[], agents: number, mode: CacheMode): PlannedLevel {
	const sumTokens = (getTokens: (turn: ScriptedTurn) => number) =>
		agents * (computeSum(turnsInContext.map(getTokens)) ?? 0);
	return {
		name: `${agents} ${mode}`,
		role: 'load',
		concurrency: agents * script.maxConcurrency,
		requests: agents * script.turns.length,
		prompt_tokens: sumTokens(turn => turn.context),
		uncached_tokens: sumTokens(turn => turn.context - (mode === 'warm' ? turn.prefix : 0)),
		output_tokens: sumTokens(turn => turn.output),
	};
}

type LoopLevelRun = {agents: number; mode: CacheMode; plan: PlannedLevel; overflowTurn?: number};

function planLevelRuns(variant: LoopVariant, session: ServerSession, agentCounts: number[]): LoopLevelRun[] {
	const {step, script} = variant;
	if (variant.calibration?.rejection) {
		const firstTurns = script.turns.slice(0, 1);
		return [
			{
				agents: 1,
				mode: 'warm',
				plan: planLevel({...script, turns: firstTurns, maxConcurrency: 1}, firstTurns, 1, 'warm'),
			},
		];
	}
	const turnsInContext = getFittingTurns(variant, session);
	const {pool_tokens} = session.server;
	return agentCounts.flatMap(agents =>
		toUniqueList(step.mode).map(mode => {
			const plan = planLevel(script, turnsInContext, agents, mode);
			if (mode === 'cold' || pool_tokens === null || step.agents === 'auto') return {agents, mode, plan};
			const firstOverflowTurn = turnsInContext.find(
				turn => computeResidentTokens(agents, getRequiredTokens(turn), step.shared_tokens) > pool_tokens,
			);
			// Once the agents evict each other, every prompt is fully recomputed.
			for (const turn of turnsInContext)
				if (firstOverflowTurn && turn.context >= firstOverflowTurn.context)
					plan.uncached_tokens += agents * turn.prefix;
			return {agents, mode, plan, ...(firstOverflowTurn && agents > 1 && {overflowTurn: firstOverflowTurn.turn})};
		}),
	);
}

function planLoop(step: LoopStep, variants: LoopVariant[], session: ServerSession, agentCounts: number[]) {
	const runs = variants.map(variant => {
		const variantRuns = planLevelRuns(variant, session, agentCounts);
		if (variants.length > 1) for (const {plan} of variantRuns) plan.name = `${variant.as} ${plan.name}`;
		return variantRuns;
	});
	const mainVariant = findLargestVariant(variants, session);
	const turnsInContext = getFittingTurns(mainVariant, session);
	const params: LoopParams = {
		workload: describeWorkload(step, mainVariant.script, turnsInContext, session),
		slo: step.slo ?? null,
		context_tokens: computeMax(turnsInContext.map(getRequiredTokens)),
		shared_tokens: mainVariant.step.shared_tokens,
		last_turn: computeMax(mainVariant.script.turns.map(turn => turn.turn)) ?? 0,
		overflows: runs
			.flat()
			.flatMap(({plan, agents, overflowTurn: turn}) => (turn ? [{name: plan.name, agents, turn}] : [])),
		...(mainVariant.as && {
			capacity_as: mainVariant.as,
			imitations: variants.flatMap(variant => variant.imitation ?? []),
		}),
	};
	return {runs, plan: {levels: runs.flat().map(run => run.plan), params}};
}

/** Executes one loop step. */
class LoopRunner {
	#isCacheTested = false;

	constructor(readonly context: StepKindContext<LoopRecords>) {}

	/** Runs the capacity search and returns the agent counts to run afterwards. */
	async searchCapacity(variant: CalibratedLoopVariant): Promise<number[]> {
		const {context} = this;
		const {step, promptBuilder} = variant;
		const largest = findLargestTurn(variant, context.session);
		if (!largest || variant.calibration?.rejection) return [1];
		const {pool_tokens, slots} = context.session.server;
		const laterTurns = getFittingTurns(variant, context.session).filter(turn => turn.parent !== null);
		const foundAgentCount = await findCapacity(context, promptBuilder, await this.#testCache(variant), {
			step,
			context: largest.context,
			output: largest.output,
			growth: computeMedian(laterTurns.map(turn => turn.context - turn.prefix)) ?? 0,
			predicted: countAgentsThatFit(pool_tokens, getRequiredTokens(largest), step.shared_tokens, slots),
		});
		return step.search_only ? [] : toUniqueList([1, foundAgentCount || 1]);
	}

	async runLevels(variant: CalibratedLoopVariant, runs: LoopLevelRun[]): Promise<void> {
		const {context} = this;
		const {session, monitor} = context;
		const rejectedPrompt = variant.calibration?.rejection?.prompt;
		const completedLevels: CompletedLoopLevel[] = [];
		for (const [index, {agents, mode, plan}] of runs.entries()) {
			let requests: RequestRecord[] = [];
			let sampleBefore = monitor.latest;
			const isCompleted = await context.runLevel(
				plan,
				{agents, mode, ...(variant.as && {as: variant.as})},
				async level => {
					sampleBefore = monitor.latest;
					if (rejectedPrompt) {
						// Resend the rejected request so that the rejection is recorded as a failure.
						const requestOptions = {
							prompt: rejectedPrompt,
							writer: new BodyWriter(),
							agent: 1,
							turn: 1,
							maxTokens: 1,
							allowEmpty: true,
						};
						await createPromptSender(context, variant.promptBuilder, level)(requestOptions);
					} else requests = await runAgents({...variant, context}, agents, mode, level);
				},
			);
			const cacheLookups = sampleBefore && monitor.latest && computeCacheLookups(sampleBefore, monitor.latest);
			if (isCompleted) completedLevels.push({isSingleAgent: plan.concurrency === 1, requests, cacheLookups});

			const isLast = index === runs.length - 1;
			const needsCacheTest =
				hasUnexplainedMisses(completedLevels, session.server) ||
				(isLast && needsCacheGainVerification(completedLevels, session.server));
			const cacheTest =
				needsCacheTest && !this.#isCacheTested && !context.signal.aborted && (await this.#testCache(variant));
			if (cacheTest) context.recordRow({cacheTest});
		}
	}

	#testCache(variant: CalibratedLoopVariant): Promise<CacheTestRow | null> {
		this.#isCacheTested = true;
		const contextTokens = findLargestTurn(variant, this.context.session)?.context ?? 0;
		return testCache(this.context, variant.promptBuilder, {contextTokens, thinking: variant.step.thinking});
	}
}

const getExplicitAgentCounts = ({agents}: LoopStep) => (agents === 'auto' ? [] : toUniqueList(agents));

export const loopWorkload: StepWorkload<typeof loopSettings.schema, LoopRecords> = {
	...loopSettings,

	plan: (step, session) => planLoop(step, planVariants(step), session, getExplicitAgentCounts(step)).plan,

	async run(step, context) {
		const {session} = context;
		const largestTokens = step.as
			? Number.POSITIVE_INFINITY
			: (findLargestTurn(planVariants(step)[0] as LoopVariant, session)?.context ?? 0);
		const variants = await calibrateVariants(step, context, await context.createPromptBuilder(largestTokens));
		const runner = new LoopRunner(context);
		let agentCounts = getExplicitAgentCounts(step);
		if (step.agents === 'auto') {
			if (step.as) context.updatePlan(planLoop(step, variants, session, []).plan);
			agentCounts = await runner.searchCapacity(findLargestVariant(variants, session));
		}
		const {runs, plan} = planLoop(step, variants, session, agentCounts);
		context.updatePlan(plan);
		for (const [index, variant] of variants.entries()) await runner.runLevels(variant, runs[index] ?? []);
	},
};
