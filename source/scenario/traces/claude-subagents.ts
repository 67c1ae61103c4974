import {getArrayByPath} from '../../base/json.ts';
import type {TraceEntry} from './recording.ts';
import type {ImportWarnings} from './warnings.ts';

/** A subagent's progress lines, and its last request as reported in its tool result. */
export type SubagentLog = {lines: TraceEntry[]; lastRequest?: TraceEntry};

const startsSubagent = (block: TraceEntry) =>
	block.type === 'tool_use' && (block.name === 'Task' || block.name === 'Agent') && !block.input?.resume;

/** Keeps only the fields that the reader needs, because entries are retained until all files have been read. */
function createSubagentEntry(sessionId: unknown, agentId: unknown, {type, timestamp, message}: TraceEntry): TraceEntry {
	const {input_tokens, cache_creation_input_tokens, cache_read_input_tokens, output_tokens} = message?.usage ?? {};
	const usage = {input_tokens, cache_creation_input_tokens, cache_read_input_tokens, output_tokens};
	return {type, sessionId, agentId, timestamp, message: {id: message?.id, model: message?.model, usage}};
}

/**
 * Collects subagent data from the parent Claude Code transcript: the spawning tool calls, progress lines with
 * responses, and tool results with the last request's usage. It is the fallback for a missing subagent file.
 */
export class SubagentTracker {
	readonly #spawnCallIds = new Set<unknown>();
	readonly #logsByAgentId = new Map<unknown, SubagentLog>();

	readEntry(entry: TraceEntry): void {
		const {sessionId, timestamp, data, toolUseResult: result} = entry;
		for (const block of getArrayByPath(entry.message?.content) as (TraceEntry | null)[]) {
			if (block && startsSubagent(block)) this.#spawnCallIds.add(block.id);
			if (block?.is_error) this.#spawnCallIds.delete(block.tool_use_id);
		}
		if (data?.type === 'agent_progress') {
			const agentId = data.agentId ?? entry.parentToolUseID ?? 'unnamed';
			this.#getOrCreateLog(agentId).lines.push(createSubagentEntry(sessionId, agentId, {timestamp, ...data.message}));
		}
		if (result?.agentId) {
			const subagentLog = this.#getOrCreateLog(result.agentId);
			if (result.usage)
				subagentLog.lastRequest = createSubagentEntry(sessionId, result.agentId, {
					type: 'assistant',
					timestamp,
					message: result,
				});
		}
	}

	/**
	 * Passes each log to `recoverSubagent`, and records warnings for subagents without a file. `agentIdsWithFile` are the
	 * subagents whose requests were already read.
	 */
	recoverMissingFiles(
		agentIdsWithFile: unknown[],
		recoverSubagent: (subagentLog: SubagentLog) => boolean,
		warnings: ImportWarnings,
	): void {
		const idsWithFile = new Set(agentIdsWithFile);
		let recoveredCount = 0;
		let missingCount = 0;
		for (const [agentId, subagentLog] of this.#logsByAgentId) {
			const isRecovered = recoverSubagent(subagentLog);
			if (idsWithFile.has(agentId)) continue;
			if (isRecovered) recoveredCount++;
			else if (subagentLog.lastRequest || subagentLog.lines.length === 0) missingCount++;
		}
		warnings.add('progressOnly', recoveredCount);
		warnings.add(
			'missingSubagent',
			Math.max(missingCount, this.#spawnCallIds.size - agentIdsWithFile.length - recoveredCount),
		);
	}

	#getOrCreateLog(agentId: unknown): SubagentLog {
		const subagentLog = this.#logsByAgentId.get(agentId) ?? {lines: []};
		this.#logsByAgentId.set(agentId, subagentLog);
		return subagentLog;
	}
}
