import type {AgentIssue} from '../../agents/agent.ts';
import {agentsById} from '../../agents/all-agents.ts';
import type {AgentId} from '../../agents/names.ts';
import {getCacheTraits, getKeepReasoningAdvice} from '../../engines/cache-traits.ts';
import type {CacheMiss, MissCause, MissSubcause} from '../../schema/miss.ts';
import type {Advice} from '../../schema/server.ts';

/** The engine's ID and its advice, adapted to this server. */
export type EngineAdvice = {
	id: string;
	version?: string | null;
	advice: Pick<Advice, 'enableCache' | 'growPool' | 'keepTogether'>;
};

const causeDescriptions: Record<MissCause, string> = {
	system_changed: 'The client changed its system text.',
	tools_changed: 'The client changed its tools.',
	history_edited: 'The client edited an earlier message.',
	compaction: 'The client replaced its history with a summary, as expected.',
	template_rewrote: 'The request only grew, but the template or the API adapter rewrote an earlier part of the prompt.',
	evicted: 'The server no longer had the prompt.',
	checkpoint: 'The model resumes only at checkpoints, and the last usable one was far before the change.',
	other_replica: 'The turn went to a replica that had seen only an earlier turn.',
	cache_off: 'The server never hits its cache.',
	unknown: 'The evidence does not decide the cause.',
};

const subcauseDescriptions: Record<MissSubcause, string> = {
	billing_line: 'The billing line at the start of the system text differs.',
	clock: 'A date or a time in the prompt differs.',
	tools_reordered: 'The client sent its tools in another order.',
	tools_added_or_removed: 'The client added or removed a tool.',
	tool_edited: "The client changed a tool's description or schema.",
	output_pruned: "The client pruned a tool's earlier output.",
	reasoning_not_sent: "The client did not send the model's reasoning back.",
	call_rewritten: 'The client sent a tool call back in another form than the model wrote it.',
	summary_request: 'The client sent its history without tools to have it summarised, as expected.',
	reasoning_removed: 'The template drops earlier reasoning at each new user message.',
	system_hoisted: 'The server moves later system messages to the top of the prompt.',
	thinking_changed: 'The thinking or effort setting changed, and the template writes it early in the prompt.',
	other_prompts: 'Other prompts evicted this one from the cache.',
	slot_overwritten: 'Another conversation with a similar prompt overwrote this slot, although other slots were free.',
	long_pause: 'The server dropped the prompt during a long pause.',
};

const joinSentences = (...parts: (string | null | undefined | false)[]) => parts.filter(Boolean).join(' ') || null;

/** Describes a miss in complete sentences. */
export function describeMiss({cause, sign}: Pick<CacheMiss, 'cause' | 'sign'>): string {
	if (sign === null) return causeDescriptions[cause];
	return cause === 'checkpoint'
		? `${subcauseDescriptions[sign]} ${causeDescriptions[cause]}`
		: subcauseDescriptions[sign];
}

/** Returns the fix for a miss in complete sentences, or null if none is known or needed. */
export function getMissFix(
	{cause, sign}: Pick<CacheMiss, 'cause' | 'sign'>,
	agent: AgentId | null,
	engine: EngineAdvice,
) {
	const getAgentFix = (problem: AgentIssue) => (agent === null ? undefined : agentsById[agent].remediations[problem]);
	const traits = getCacheTraits(engine.id, engine.version ?? null);
	const stableToolsFix =
		getAgentFix('tools_changed') ?? 'Have the client send the same tools, in the same order, on every turn.';
	const fixesBySubcause: Record<MissSubcause, string | null> = {
		billing_line: agentsById['claude-code'].remediations.billing_line ?? null,
		clock: 'Have the client put the date and the time into its newest message only.',
		tools_reordered: stableToolsFix,
		tools_added_or_removed: stableToolsFix,
		tool_edited: stableToolsFix,
		output_pruned: getAgentFix('history_edited') ?? "Turn off the client's pruning of old tool output.",
		reasoning_not_sent: 'Have the client send reasoning back with each response, in the field that it came in.',
		call_rewritten: "The client needs a fix: it should send a call's arguments back as they came.",
		summary_request: null,
		reasoning_removed: getKeepReasoningAdvice(engine.id),
		system_hoisted:
			getAgentFix('template_rewrote') ??
			'Use a chat template that takes a system message anywhere, or send reminders as user messages.',
		thinking_changed: 'Keep the thinking and effort settings fixed during a session.',
		other_prompts: joinSentences(`To keep more prompts, ${engine.advice.growPool}.`, getAgentFix('evicted')),
		slot_overwritten: traits.slotSelectionAdvice ?? null,
		long_pause: traits.keepLoadedAdvice ?? 'If the server unloads an idle model, have it wait longer.',
	};
	const fixesByCause: Partial<Record<MissCause, string>> = {
		system_changed:
			getAgentFix('system_changed') ?? 'Have the client move what changes from its system text to its newest message.',
		history_edited: 'Have the client only append to its history.',
		template_rewrote: 'Use a chat template that renders earlier messages the same way on every turn.',
		other_replica: engine.advice.keepTogether,
		cache_off: engine.advice.enableCache,
		unknown: traits.checkpointDiagnosisAdvice && `${traits.checkpointDiagnosisAdvice} ${traits.checkpointTuningAdvice}`,
	};
	const fix = sign === null ? (fixesByCause[cause] ?? null) : fixesBySubcause[sign];
	if (cause !== 'checkpoint') return fix;
	return joinSentences(
		fix ?? 'With this model, any change to an earlier part of the prompt is expensive: avoid it.',
		traits.checkpointTuningAdvice,
	);
}
