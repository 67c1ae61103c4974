import {describe, expect, test} from 'vitest';
import {createTokenIds, startTestSimulator} from '../helpers/simulator.js';

const createSystemMessage = content => ({role: 'system', content});
const createUserMessage = content => ({role: 'user', content});
const tools = [{type: 'function', function: {name: 'read_file'}}];
const question = createUserMessage('Read the file src/a.ts and tell me what it does.');

async function renderPrompt(settings, body) {
	const response = await (await startTestSimulator(settings)).post('/tokenize', {...body, return_token_strs: true});
	return response.error ?? response.token_strs.join('');
}

describe('the template', () => {
	test('renders tools, parts, calls and results as ChatML', async () => {
		const toolCall = {id: 'a', type: 'function', function: {name: 'read_file', arguments: '{"path": "a"}'}};
		const messages = [
			createSystemMessage('Be brief.'),
			createUserMessage(['One', 'Two'].map(text => ({type: 'text', text}))),
			{role: 'assistant', content: 'Yes.', tool_calls: [toolCall]},
			{role: 'tool', tool_call_id: 'a', content: 'Empty'},
		];
		const turns = [
			'system\n<tools>\n[{"function":{"name":"read_file"},"type":"function"}]\n</tools>',
			'system\nBe brief.',
			'user\nOne\nTwo',
			'assistant\nYes.<tool_call>\n{"name": "read_file", "arguments": {"path": "a"}}\n</tool_call>',
			'tool\nEmpty',
		];
		const expected = `${turns.map(turn => `<|im_start|>${turn}<|im_end|>\n`).join('')}<|im_start|>assistant\n`;
		expect(await renderPrompt({}, {messages, tools})).toBe(expected);
	});

	test('reads tokens back into their text, even where two words share an id', async () => {
		const server = await startTestSimulator();
		const encodeAsWord = number => number.toString(26).replace(/\d/g, digit => 'qrstuvwxyz'[digit]);
		const prompt = Array.from({length: 5000}, (_, index) => encodeAsWord(index * 7919)).join(' ');
		const {tokens} = await server.post('/tokenize', {prompt});
		expect(new Set(tokens).size).toBeLessThan(tokens.length);
		expect(await server.post('/detokenize', {tokens})).toEqual({prompt});
	});

	test('keeps, drops or rejects a second system message', async () => {
		const messages = [createSystemMessage('First'), {role: 'developer', content: 'Second'}, createUserMessage('Hi')];
		expect(await renderPrompt({}, {messages})).toMatch(/First.*Second/s);
		expect(await renderPrompt({second_system: 'drop'}, {messages})).toBe(
			await renderPrompt({second_system: 'refuse'}, {messages: messages.toSpliced(1, 1)}),
		);
		expect(await renderPrompt({second_system: 'refuse'}, {messages})).toMatchObject({code: 400});
	});

	test('can put the tools after the system text, and skip those that are no functions', async () => {
		const body = {
			messages: [createSystemMessage('Rules'), createUserMessage('Hi')],
			tools: [...tools, {type: 'web_search'}],
		};
		expect(await renderPrompt({}, body)).toMatch(/read_file.*web_search.*Rules/s);
		const reorderedPrompt = await renderPrompt({tools_position: 'after_system', other_tools: 'skip'}, body);
		expect(reorderedPrompt).toMatch(/Rules.*read_file.*Hi/s);
		expect(reorderedPrompt).not.toContain('web_search');
	});

	test("can remove Claude Code's billing line", async () => {
		const parts = ['x-anthropic-billing-header: 1', 'Rules'].map(text => ({type: 'text', text}));
		const body = {messages: [createSystemMessage(parts), createUserMessage('Hi')]};
		expect(await renderPrompt({}, body)).toContain('billing');
		expect(await renderPrompt({strip_billing_line: true}, body)).toContain('system\nRules');
	});

	test.each([
		[{}, {}, true],
		[{strip_reasoning: true}, {}, false],
		[{strip_reasoning: true}, {chat_template_kwargs: {preserve_thinking: true}}, true],
		[{strip_reasoning: true, preserve_thinking: true}, {}, true],
	])('with %j and %j, a user turn hits the whole history: %s', async (settings, fields, expectsFullHit) => {
		const server = await startTestSimulator({reasoning: true, block_size: 1, ...settings});
		const messages = [];
		for (const nextMessage of [question, {role: 'tool', content: 'It is empty.'}, createUserMessage('Thanks.')]) {
			messages.push(nextMessage);
			messages.push((await server.chat('', {messages, tools, ...fields})).choices[0].message);
		}
		const [firstTurn, toolTurn, userTurn] = server.log;
		// The EOS token is never fed back, so it has no KV cache entry.
		const countKvTokens = entry => entry.prompt_tokens + entry.output_tokens - 1;
		expect(toolTurn.cached_tokens).toBe(countKvTokens(firstTurn));
		if (expectsFullHit) expect(userTurn.cached_tokens).toBe(countKvTokens(toolTurn));
		else expect(userTurn.cached_tokens - firstTurn.prompt_tokens).toBeLessThan(2);
	});
});

test('a cache with checkpoints resumes at the last one before two prompts diverge', async () => {
	const server = await startTestSimulator({checkpoint_tokens: 512});
	for (const sharedTokens of [1500, 1400, 500])
		await server.complete([...createTokenIds(1, sharedTokens), ...createTokenIds(sharedTokens, 100)]);
	expect(server.log.map(entry => entry.cached_tokens)).toEqual([0, 1024, 0]);
	await expect(startTestSimulator({checkpoint_tokens: 100})).rejects.toThrow('multiple of 16');
});
