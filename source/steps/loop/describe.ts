import {formatCount, formatDuration, formatPlural, formatTokens} from '../../base/format.ts';
import {formatList} from '../../base/format-list.ts';
import type {LoopResult} from './schema.ts';

const formatUniqueList = (items: unknown[]) => formatList([...new Set(items.map(String))]);

function describeSizes(workload: Record<string, unknown>): string {
	const getSize = (key: string) => Number(workload[key]);
	if (workload.profile) {
		const range = `${formatTokens(getSize('context_min'))} to ${formatTokens(getSize('context_max'))}`;
		return `The sizes are those of a recording (${workload.profile}), with prompts of ${range} tokens.`;
	}
	return `The first prompt has ${formatCount(getSize('first_turn_tokens'))} tokens, and each turn adds ${formatCount(getSize('growth_tokens'))}. Each response has ${formatCount(getSize('output_tokens'))} tokens.`;
}

/** Describes the workload of a loop step for a reader who does not know its scenario keys. */
export function describeLoop({loops, scenario}: LoopResult, step: number): string | null {
	const loop = loops.find(candidate => candidate.step === step);
	const settings = scenario.steps[step];
	const isSearch = settings?.agents === 'auto';
	// A capacity search with no subsequent loop has no workload record, so its settings are described instead.
	const workload = loop?.workload ?? (isSearch && !settings.trace ? settings : null);
	if (!workload) return null;
	const levels = loop?.levels ?? [];
	const agents = formatUniqueList(levels.map(level => level.agents));
	const modes = formatUniqueList(levels.map(level => level.mode));
	const sentences = [
		isSearch && 'A search for the most agents that the server holds at the last turn.',
		levels.length > 0 &&
			`${agents} ${agents === '1' ? 'agent' : 'agents at once'}, ${modes}, with ${formatPlural(Number(workload.turns), 'turn')} each.`,
		levels.length === 0 && workload.turns && `An agent has ${formatPlural(Number(workload.turns), 'turn')}.`,
		describeSizes(workload),
		workload.as && `The requests are those of ${workload.as}.`,
		workload.shared_tokens && `All agents share the first ${formatCount(Number(workload.shared_tokens))} tokens.`,
		workload.think_s && `An agent pauses for ${formatDuration(Number(workload.think_s))} between turns.`,
		workload.replies === 'live' && 'The model’s own responses are sent back to it.',
		workload.thinking && 'Thinking is on.',
	];
	return sentences.filter(Boolean).join(' ');
}
