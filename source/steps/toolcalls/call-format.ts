import type {ToolCall} from '../../api/protocols/tool-calls.ts';

/** Clients store streamed tool calls in a list by index, so a gap or a duplicate loses or corrupts a call. */
function findIndexDefect(calls: ToolCall[]): string | null {
	if (calls.some(call => call.wireFormat.lacksIndex)) return 'a streamed tool call chunk has no index';
	const indexes = new Set(calls.map(call => call.wireFormat.index));
	return calls.every((_, position) => indexes.has(position)) ? null : 'the calls are not numbered from index 0 up';
}

/** Lists the protocol violations in `calls` that would break a strict client such as the openai library. */
export function findToolCallDefects(calls: ToolCall[], {streamed}: {streamed: boolean}): string[] {
	const ids = calls.map(call => call.id).filter(Boolean);
	return [
		calls.some(call => call.wireFormat.hasRawArguments) && 'the arguments are not a string of JSON',
		calls.some(call => call.wireFormat.type !== 'function') && 'a call lacks type "function"',
		ids.length < calls.length && 'a call has no id',
		new Set(ids).size < ids.length && 'two calls have the same id',
		calls.some(call => call.wireFormat.hasSplitName) && 'a name is streamed in chunks',
		streamed && findIndexDefect(calls),
	].filter(defect => typeof defect === 'string');
}
