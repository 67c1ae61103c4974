// Synthetic traces in each format that `import` reads. Each formatter returns the text of one request.
import {generateText} from './tokenizer.mjs';

/** Tool output contains quotes, line breaks and non-ASCII characters, all of which are slower to parse. */
export const toolOutput = generateText(3000).replaceAll(/(.{60}) /g, '$1 "é" →\n\t');
const getToolOutput = (turn, maxCharacters) => toolOutput.slice(0, 100 + ((turn * 7919) % maxCharacters));

/** Number of turns after which a conversation is compacted. */
const turnsPerCompaction = 150;
const getContextTokens = turn => 8000 + (turn % turnsPerCompaction) * 900;
const getOutputTokens = turn => 50 + (turn % 400);
const getTimestamp = (turn, line) => new Date(Date.UTC(2026, 0, 5) + turn * 8000 + line * 2000).toISOString();
const toJsonLines = entries => entries.map(entry => `${JSON.stringify(entry)}\n`).join('');

/** Each turn is a tool result followed by an assistant message split over two lines. */
export const createClaudeCodeFormatter = maxCharacters => turn => {
	const usage = {
		input_tokens: 3,
		cache_creation_input_tokens: 900,
		cache_read_input_tokens: getContextTokens(turn),
		output_tokens: getOutputTokens(turn),
	};
	const buildAssistantMessage = block => ({id: `message-${turn}`, role: 'assistant', content: [block], usage});
	const result = {type: 'tool_result', tool_use_id: `call-${turn - 1}`, content: getToolOutput(turn, maxCharacters)};
	const messages = [
		{role: 'user', content: [result]},
		buildAssistantMessage({type: 'text', text: toolOutput.slice(0, 300)}),
		buildAssistantMessage({
			type: 'tool_use',
			id: `call-${turn}`,
			name: 'Read',
			input: {file_path: `source/${turn}.ts`},
		}),
	];
	return toJsonLines(
		messages.map((message, index) => {
			const line = turn * messages.length + index;
			const ids = {parentUuid: line > 0 ? `line-${line - 1}` : null, uuid: `line-${line}`, sessionId: 'bench'};
			return {...ids, isSidechain: false, type: message.role, message, timestamp: getTimestamp(turn, index)};
		}),
	);
};

export function formatCodexTurn(turn) {
	const usage = {input_tokens: getContextTokens(turn), cached_input_tokens: 0, output_tokens: getOutputTokens(turn)};
	const entries = [
		['response_item', {type: 'function_call_output', call_id: `call-${turn - 1}`, output: getToolOutput(turn, 11_600)}],
		['response_item', {type: 'function_call', call_id: `call-${turn}`, name: 'shell', arguments: '{"command":"ls"}'}],
		['event_msg', {type: 'token_count', info: {last_token_usage: usage}}],
	];
	return toJsonLines(entries.map(([type, payload], index) => ({timestamp: getTimestamp(turn, index), type, payload})));
}

function getBlockIds(turn, blockTokens) {
	const firstBlockId = Math.floor(turn / turnsPerCompaction) * 10_000;
	return Array.from({length: Math.floor(getContextTokens(turn) / blockTokens)}, (_, index) => firstBlockId + index);
}

export const formatMooncakeTurn = turn =>
	toJsonLines([
		{
			timestamp: turn * 100,
			input_length: getContextTokens(turn),
			output_length: getOutputTokens(turn),
			hash_ids: getBlockIds(turn, 512),
		},
	]);

/** All the requests are in one JSON object. */
export function formatWekaTurn(turn, turns) {
	const request = {
		t: turn * 8,
		type: 's',
		in: getContextTokens(turn),
		out: getOutputTokens(turn),
		hash_ids: getBlockIds(turn, 64),
	};
	return `${turn === 0 ? '{"block_size":64,"requests":[' : ','}${JSON.stringify(request)}${turn === turns - 1 ? ']}' : ''}`;
}
