import {agentsById} from '../../../agents/all-agents.ts';
import type {AgentId} from '../../../agents/names.ts';
import type {PromptBuilder} from '../../../prompts/prompt-builder.ts';
import type {ServerSession} from '../../../server/session.ts';
import {toUniqueList} from '../../fields.ts';
import type {TokenOverheads} from '../../shared/as/agent-prompt-builder.ts';
import {type AgentCalibration, calibrateAgent, estimateOverheads} from '../../shared/as/calibration.ts';
import type {StepContext} from '../../workload.ts';
import type {AgentEmulation} from '../schema.ts';
import {buildLoopScript, type LoopScript, type ScriptedTurn} from '../script.ts';
import {getCallsPerMessage, type LoopStep} from '../settings.ts';

/** Tokens reserved for a short user message or tool result, plus some reasoning. */
const minTextTokens = 24;

/**
 * Increased sizes are rounded up to a multiple of this, so two runs whose token counts differ by one plan the same
 * sizes.
 */
const sizeGranularity = 64;

const roundUpSize = (tokens: number) => Math.ceil(tokens / sizeGranularity) * sizeGranularity;

/**
 * Adapts `script` to an agent's token overheads. A growing conversation starts at no less than the agent's first prompt
 * and grows from there. Sizes from a trace are kept unless they are below the agent's minimum request size.
 */
function fitScriptToAgent(
	step: LoopStep,
	script: LoopScript,
	overheads: TokenOverheads,
): {script: LoopScript; sharedTokens: number} {
	const minGrowthTokens = Math.max(overheads.call, overheads.userTurn) + minTextTokens;
	const minPrefixTokens = roundUpSize(overheads.prefixTokens[step.trace ? 'least' : 'full'] + minTextTokens);
	const sharedTokens = step.shared_tokens > 0 ? Math.max(step.shared_tokens, minPrefixTokens) : 0;
	const minFirstTurnTokens = sharedTokens > 0 ? roundUpSize(sharedTokens + minGrowthTokens) : minPrefixTokens;
	const addedTokens = step.trace ? 0 : Math.max(0, minFirstTurnTokens - step.first_turn_tokens);

	const turns: ScriptedTurn[] = [];
	/** Per turn, the number of turns since the last user message. */
	const turnsSinceUserMessage: number[] = [];
	for (const turn of script.turns) {
		const parent = turns[turn.parent ?? -1];
		const isExtension = parent !== undefined && turn.prefix === script.turns[turn.parent ?? -1]?.context;
		const turnsSinceUser = parent ? (turnsSinceUserMessage[turn.parent ?? -1] ?? 0) + 1 : 0;
		const userTurn = !parent || (isExtension && turnsSinceUser >= getCallsPerMessage(step));
		const context = Math.max(
			turn.context + addedTokens,
			isExtension ? Math.round(parent.context + minGrowthTokens) : minFirstTurnTokens,
		);
		turns.push({...turn, context, prefix: isExtension ? parent.context : turn.prefix, userTurn});
		turnsSinceUserMessage.push(userTurn ? 0 : turnsSinceUser);
	}
	return {script: {...script, turns}, sharedTokens};
}

/**
 * One variant of a loop: emulating one coding agent or, without `as`, sending plain messages. Its `step` holds the
 * effective sizes.
 */
export type LoopVariant = {
	step: LoopStep;
	script: LoopScript;
	as?: AgentId;
	calibration?: AgentCalibration;
	imitation?: AgentEmulation;
};

export type CalibratedLoopVariant = LoopVariant & {promptBuilder: PromptBuilder};

function buildAgentVariant(agentId: AgentId, step: LoopStep, overheads: TokenOverheads): LoopVariant {
	const {script, sharedTokens} = fitScriptToAgent(step, buildLoopScript(step), overheads);
	return {as: agentId, script, step: {...step, shared_tokens: sharedTokens}};
}

/** Plans the variants with estimated token overheads, since no request has been sent yet. */
export const planVariants = (step: LoopStep): LoopVariant[] =>
	step.as
		? toUniqueList(step.as).map(agentId => buildAgentVariant(agentId, step, estimateOverheads(agentsById[agentId])))
		: [{step, script: buildLoopScript(step)}];

function buildEmulationRecord(
	agentId: AgentId,
	step: LoopStep,
	{turns}: LoopScript,
	calibration: AgentCalibration,
	{engine}: ServerSession,
): AgentEmulation {
	const {api} = agentsById[agentId];
	const {overheads, rejection} = calibration;
	const requestedTurns = buildLoopScript(step).turns;
	return {
		agent: agentId,
		api,
		first_prompt_tokens: Math.round(overheads.prefixTokens.full),
		first_prompt_estimated: !calibration.isPrefixCounted,
		turns_raised: turns.filter((turn, index) => turn.context !== requestedTurns[index]?.context).length,
		openings_cut: turns.filter(turn => turn.parent === null && turn.context <= overheads.prefixTokens.full).length,
		drops_reasoning: overheads.dropsReasoning,
		can_force_output: api === 'chat' ? 'ignore_eos' in engine.fields.forced : engine.forceOutput?.[api] !== undefined,
		worked_round: calibration.workaroundReason,
		refusal: rejection && {http_status: rejection.status, error: rejection.reason},
	};
}

/** Calibrates each agent's token overheads with the server's token counts. */
export async function calibrateVariants(
	step: LoopStep,
	context: StepContext,
	plainPromptBuilder: PromptBuilder,
): Promise<CalibratedLoopVariant[]> {
	if (!step.as) return [{step, script: buildLoopScript(step), promptBuilder: plainPromptBuilder}];
	const variants: CalibratedLoopVariant[] = [];
	for (const agentId of toUniqueList(step.as)) {
		const calibration = await calibrateAgent(context, plainPromptBuilder, agentsById[agentId]);
		const variant = buildAgentVariant(agentId, step, calibration.overheads);
		const emulation = buildEmulationRecord(agentId, step, variant.script, calibration, context.session);
		variants.push({...variant, calibration, imitation: emulation, promptBuilder: calibration.promptBuilder});
	}
	return variants;
}
