// Normalizes the three APIs to one conversation format, and renders that as a chat template would.
export const charactersPerToken = 4;

const textKeys = [
	'text',
	'thinking',
	'reasoning',
	'reasoning_content',
	'summary',
	'content',
	'output',
	'name',
	'arguments',
	'tool_calls',
	'function',
];

function extractText(value) {
	// vLLM removes Claude Code's per-session billing line.
	if (typeof value === 'string') return value.startsWith('x-anthropic-billing-header') ? '' : value;
	if (Array.isArray(value)) return value.map(extractText).join('');
	if (!value) return '';
	return textKeys.map(key => extractText(value[key])).join('') + (value.input ? JSON.stringify(value.input) : '');
}

function getRole({role, type, content}) {
	if (type === 'function_call_output' || content?.[0]?.type === 'tool_result') return 'tool';
	return role === 'developer' ? 'system' : (role ?? 'assistant');
}

export function parseConversation(body) {
	const system = body.system ?? body.instructions;
	const input = body.messages ?? body.input ?? body.prompt ?? [];
	const items = [
		...(system ? [{role: 'system', content: system}] : []),
		...(typeof input === 'string' ? [{role: 'user', content: input}] : input),
	];
	return {
		messages: items.map(item => ({role: getRole(item), text: extractText(item)})),
		tools: (body.tools ?? []).map(tool => {
			const {name, description, parameters, input_schema, type, tools} = tool.function ?? tool;
			return {name: name ?? type, description, parameters: parameters ?? input_schema, tools};
		}),
	};
}

export const renderPrompt = ({messages, tools}) =>
	`${tools.length > 0 ? JSON.stringify(tools) : ''}${messages.map(({role, text}) => `<${role}>${text}\n`).join('')}<assistant>`;

export const countTokens = text => Math.ceil(text.length / charactersPerToken);

export function tokenizeText(text) {
	const tokens = Array(countTokens(text)).fill(0);
	for (let index = 0; index < text.length; index++) {
		const tokenIndex = Math.floor(index / charactersPerToken);
		tokens[tokenIndex] = (tokens[tokenIndex] * 31 + text.charCodeAt(index)) % 99_991;
	}
	return tokens;
}
