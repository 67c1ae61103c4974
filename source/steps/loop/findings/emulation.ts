/** Builds a finding for a coding agent that the loop could not emulate as requested. */

import {agentNames} from '../../../agents/names.ts';
import {apiPaths, unsupportedApiStatuses} from '../../../api/protocols/api-paths.ts';
import {formatCount, formatPlural} from '../../../base/format.ts';
import {stripTrailingPeriod} from '../../../base/text.ts';
import {getCacheTraits} from '../../../engines/cache-traits.ts';
import type {FindingRule, Observation, RuleContext} from '../../../schema/rule.ts';
import type {AgentEmulation, Loop, LoopResult} from '../schema.ts';

type EmulationFindingBuilder = (
	emulation: AgentEmulation,
	loop: Loop,
	context: RuleContext<LoopResult>,
) => Omit<Observation, 'at'> | null;

const createPerAgentRule =
	(buildFinding: EmulationFindingBuilder): FindingRule<LoopResult> =>
	context =>
		context.result.loops.flatMap(loop =>
			(loop.imitations ?? []).flatMap(emulation => {
				const observation = buildFinding(emulation, loop, context);
				return observation ? [{...observation, at: {step: loop.step, name: null}}] : [];
			}),
		);

const toolParserErrorPattern = /tool.?(call.?)?parser|tool.?choice|--jinja|support tools/i;
const roleErrorPattern = /system (message|role)|developer|\broles?\b/i;

function formatTemplateFix({result}: RuleContext<LoopResult>): string {
	const flag = getCacheTraits(result.server.engine).templateFlag;
	return `Give the server a chat template that takes system and developer messages anywhere${flag ? `, with ${flag}` : ''}.`;
}

const detectAgentRejected = createPerAgentRule(({agent, api, refusal}, _loop, context) => {
	if (!refusal) return null;
	const name = agentNames[agent];
	const finding = {code: 'agent_refused', severity: 'error'} as const;
	if (unsupportedApiStatuses.includes(refusal.http_status ?? 0)) {
		return {
			...finding,
			message: `The server has no ${apiPaths[api]}, which ${name} needs, so the loop could not run as ${name}.`,
			advice:
				'Upgrade the server, put a proxy that translates in front of it, or let the proxy that is there pass that path on.',
		};
	}
	const message = `The server rejects ${name}'s requests, so the loop could not run as ${name}: ${stripTrailingPeriod(refusal.error)}.`;
	if (toolParserErrorPattern.test(refusal.error)) return {...finding, message, advice: context.advice.toolParser};
	if (roleErrorPattern.test(refusal.error)) return {...finding, message, advice: formatTemplateFix(context)};
	return {...finding, message, advice: `To find the role, tool or field at fault, run: turnscope check --as ${agent}`};
});

const detectAgentWorkaround = createPerAgentRule(({agent, worked_round, first_prompt_tokens}, _loop, context) => {
	if (worked_round === null) return null;
	return {
		code: 'agent_worked_round',
		severity: 'warning',
		message: `The server rejects ${agentNames[agent]}'s usual first request, so the loop continued as the client does: with its second system message in the user's, and a first prompt of ${formatCount(first_prompt_tokens)} tokens. The rejection: ${stripTrailingPeriod(worked_round)}.`,
		advice: formatTemplateFix(context),
	};
});

const detectAgentResized = createPerAgentRule((emulation, {workload, max_model_len: contextLength}, {advice}) => {
	const {agent, refusal, first_prompt_tokens, first_prompt_estimated, turns_raised, openings_cut} = emulation;
	if (refusal || turns_raised + openings_cut === 0) return null;
	const firstPromptText = `${agentNames[agent]}'s own first prompt is ${first_prompt_estimated ? 'about ' : ''}${formatCount(first_prompt_tokens)} tokens`;
	const requestedTokens = workload.first_turn_tokens;
	if (typeof requestedTokens === 'number' && first_prompt_tokens >= (contextLength ?? Number.POSITIVE_INFINITY)) {
		// If the server rejected the prompt without counting it, its size is only known to be at least the context length.
		const prompt = first_prompt_estimated ? `${agentNames[agent]}'s own first prompt` : `${firstPromptText}, and`;
		return {
			code: 'agent_over_window',
			severity: 'error',
			message: `${prompt} does not fit the context length of ${formatCount(contextLength)}, so no turn could be sent.`,
			advice: `${advice.growWindow}.`,
		};
	}
	const finding = {code: 'agent_resized', severity: 'info'} as const;
	if (typeof requestedTokens === 'number' && requestedTokens <= first_prompt_tokens) {
		const message = `${firstPromptText}, so the loop starts there and not at ${formatCount(requestedTokens)}.`;
		return {...finding, message, advice: 'To start higher, add --set first_turn_tokens=N.'};
	}
	const changes = [
		openings_cut > 0 &&
			`its texts and tools were cut down for ${formatPlural(openings_cut, 'conversation')} that began below that`,
		turns_raised > 0 && `${formatPlural(turns_raised, 'turn')} had to grow to hold its requests`,
	];
	return {
		...finding,
		message: `${firstPromptText}: ${changes.filter(Boolean).join(', and ')}.`,
		advice: 'There is nothing to change.',
	};
});

export const emulationRules = [detectAgentRejected, detectAgentWorkaround, detectAgentResized];

/** The level of a rejected agent contains the single request that records the rejection. */
export const countRejectedRequests = ({loops}: LoopResult): number =>
	loops
		.flatMap(({imitations, levels}) =>
			levels.filter(level => imitations?.some(({agent, refusal}) => refusal && agent === level.as)),
		)
		.reduce((total, level) => total + level.turns_failed, 0);
