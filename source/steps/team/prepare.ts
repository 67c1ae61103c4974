/** Prepares what a team step's levels need: the agents, a workload that fits the context length, and a server model. */
import {agentsById} from '../../agents/all-agents.ts';
import {agentNames} from '../../agents/names.ts';
import {formatCount, formatTokens} from '../../base/format.ts';
import {computeMax, computeMean, computeMin} from '../../base/statistics.ts';
import {countActiveReplicas} from '../../server/analysis/replicas.ts';
import {toUniqueList} from '../fields.ts';
import {calibrateAgent} from '../shared/as/calibration.ts';
import {testCache} from '../shared/cache-test/run.ts';
import type {StepContext} from '../workload.ts';
import {calibrateServer} from './load/calibrate.ts';
import {
	createTeamAgent,
	DeveloperConversation,
	getMinContextTokens,
	getMinGrowthTokens,
	type TeamAgent,
} from './load/developer.ts';
import {CalibrationError, PromptTooLongError} from './load/unmeasured.ts';
import {fitSpeeds} from './model/fit.ts';
import type {ServerModel} from './model/server-model.ts';
import type {TeamParams} from './schema.ts';
import type {TeamStep} from './settings.ts';
import {createRecordedWorkload, getMedianFirstContext} from './work/recorded.ts';
import {createSyntheticWorkload} from './work/synthetic.ts';
import type {TeamWorkloadSource} from './work/workload-source.ts';

export type PreparedTeam = {
	traffic: TeamWorkloadSource;
	model: ServerModel;
	/** Returns the first `count` developers; repeated calls return the same instances. */
	getDevelopers(count: number): DeveloperConversation[];
};

type UpdateTeamParams = (changes: Partial<TeamParams>) => void;

type CalibrationResult = Awaited<ReturnType<typeof calibrateAgent>>;

/** After a rejection that states no limit, the context length is assumed to be this fraction of the rejected prompt. */
const rejectionBackoffRatio = 0.75;

/** Minimum replica count assumed behind a load balancer that does not identify its replicas. */
const minReplicas = 2;

async function calibrateAgents(step: TeamStep, context: StepContext): Promise<CalibrationResult[]> {
	const plainBuilder = await context.createPromptBuilder(Number.POSITIVE_INFINITY);
	const calibrations: CalibrationResult[] = [];
	for (const id of toUniqueList(step.as)) {
		const agent = agentsById[id];
		const calibration = await calibrateAgent(context, plainBuilder, agent);
		if (context.signal.aborted) throw new CalibrationError();
		if (calibration.rejection)
			throw new CalibrationError(`the server rejects ${agentNames[id]}'s requests (${calibration.rejection.reason})`);
		calibrations.push(calibration);
	}
	return calibrations;
}

function getRequestedContexts({trace, context_tokens: [first = 1, last = 1]}: TeamStep): {first: number; last: number} {
	return trace
		? {first: getMedianFirstContext(trace), last: computeMax(trace.map(request => request.context_tokens)) ?? 1}
		: {first, last};
}

function fitToContextLength(
	step: TeamStep,
	calibrations: CalibrationResult[],
	contextLength: number,
): {agents: TeamAgent[]; traffic: TeamWorkloadSource} {
	const requestedContexts = getRequestedContexts(step);
	const firstContext = requestedContexts.first * Math.min(1, contextLength / requestedContexts.last);
	const agents = calibrations.map(({promptBuilder, overheads}) =>
		createTeamAgent(promptBuilder, overheads, firstContext),
	);
	const tokenLimits = {
		contextLength,
		minContextTokens: Math.max(...agents.map(getMinContextTokens)),
		minGrowthTokens: Math.max(...agents.map(getMinGrowthTokens)),
	};
	const traffic = step.trace
		? createRecordedWorkload(step.trace, tokenLimits)
		: createSyntheticWorkload(step, tokenLimits);
	if (traffic) return {agents, traffic};
	const minPromptText = `the client's shortest prompt has ${formatCount(tokenLimits.minContextTokens)} tokens`;
	throw new CalibrationError(
		`a context length of ${formatTokens(contextLength)} tokens is too small for a session, as ${minPromptText}`,
	);
}

function createDeveloperPool(agents: TeamAgent[]): PreparedTeam['getDevelopers'] {
	const conversations: DeveloperConversation[] = [];
	return requestedCount => {
		while (conversations.length < requestedCount)
			conversations.push(
				new DeveloperConversation(conversations.length + 1, agents[conversations.length % agents.length] as TeamAgent),
			);
		return conversations.slice(0, requestedCount);
	};
}

export async function prepareTeam(
	step: TeamStep,
	context: StepContext,
	updateParams: UpdateTeamParams,
): Promise<PreparedTeam> {
	const {server} = context.session;
	const calibrations = await calibrateAgents(step, context);
	const contextTokens = getRequestedContexts(step).last;
	const cacheTest = await testCache(context, (calibrations[0] as CalibrationResult).promptBuilder, {
		contextTokens,
		thinking: false,
	});
	updateParams({cacheTest});
	const cacheOutcome = cacheTest?.outcome ?? 'unknown';
	const lacksSessionAffinity = cacheOutcome === 'routing';
	const replicas = Math.max(countActiveReplicas(server), lacksSessionAffinity ? minReplicas : 1);

	for (let rejectionLimit = Number.POSITIVE_INFINITY; ;) {
		// No request can exceed the KV cache capacity, regardless of the reported context length.
		const replicaKvCacheTokens = server.pool_tokens && server.pool_tokens / countActiveReplicas(server);
		const {agents, traffic} = fitToContextLength(
			step,
			calibrations,
			computeMin([server.window, replicaKvCacheTokens, rejectionLimit]) ?? rejectionLimit,
		);
		const sharedTokens = Math.round(computeMean(agents.map(agent => agent.root.tokens)) ?? 0);
		const from = step.from ?? null;
		updateParams({workload: {as: toUniqueList(step.as), from, ...traffic.description, shared_tokens: sharedTokens}});
		const getDevelopers = createDeveloperPool(agents);
		const maxDevelopers = step.developers === 'auto' ? step.max_developers : Math.max(...toUniqueList(step.developers));
		const calibrationOptions = {
			traffic,
			cache: cacheOutcome,
			replicas,
			maxDevelopers,
			minDecode_tok_s: step.slo.decode_tok_s ?? 0,
		};
		const samples = await calibrateServer(
			context,
			getDevelopers(2) as [DeveloperConversation, DeveloperConversation],
			calibrationOptions,
		).catch(error => {
			if (!(error instanceof PromptTooLongError)) throw error;
			rejectionLimit =
				(server.window ?? error.tokens) < error.tokens ? error.tokens : error.tokens * rejectionBackoffRatio;
			return null;
		});
		if (!samples) continue;

		const {speeds, curve} = fitSpeeds(samples, {replicas, baseTtft_s: server.base_ttft_s ?? 0});
		const {decode, slots, stall} = samples;
		const rewritesAtUserTurn = agents.some(
			({overheads}) => overheads.dropsReasoning || overheads.droppedTokensPerCall > 1,
		);
		updateParams({
			calibration: {
				prefill: curve,
				hits_save_time: cacheOutcome !== 'off' && speeds.hitsSaveTime,
				rewrites_at_user_turn: rewritesAtUserTurn,
				decode,
				slots,
				pool_tokens: null,
				stall,
			},
		});
		const model: ServerModel = {
			...speeds,
			kvCacheTokens: server.pool_tokens ?? Number.POSITIVE_INFINITY,
			slots: slots ?? Number.POSITIVE_INFINITY,
			replicas,
			lacksSessionAffinity,
			hasPrefixCache: cacheOutcome !== 'off',
			sharedTokens,
			rewritesAtUserTurn,
		};
		return {traffic, model, getDevelopers};
	}
}
