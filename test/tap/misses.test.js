import {expect, test} from 'vitest';
import {chatProtocol} from '../../source/api/protocols/chat.ts';
import {messagesProtocol} from '../../source/api/protocols/messages.ts';
import {responsesProtocol} from '../../source/api/protocols/responses.ts';
import {createRandom} from '../../source/base/random.ts';
import {llamaCpp} from '../../source/engines/llama-cpp.ts';
import {ollama} from '../../source/engines/ollama.ts';
import {vllm} from '../../source/engines/vllm.ts';
import {conversationMemoryLimits} from '../../source/tap/misses/conversations.ts';
import {describeMiss, getMissFix} from '../../source/tap/misses/fixes.ts';
import {renderLimits} from '../../source/tap/misses/rendering.ts';
import {createAgent, createFakeServer, generateProse, prefillSpeed} from './fake-server.js';

const addBillingHeader = (agent, version) => {
	agent.messages[0].content = [
		{type: 'text', text: `x-anthropic-billing-header: cc_version=${version};`},
		...agent.messages[0].content.slice(-2),
	];
	return agent;
};

test.each([
	['chat', chatProtocol, 'messages[5]'],
	['messages', messagesProtocol, 'messages[4]'],
	['responses', responsesProtocol, 'messages[7]'],
])(
	'%s: a pruned output is located by its index in the request, with its cost and its excerpt',
	async (_, protocol, where) => {
		const agent = createAgent(createFakeServer({block: 1}), {protocol});
		await agent.task();
		agent.messages[5].content[0].content = '[cleared]';
		const {miss, excerpt, cached, prompt} = await agent.addUserMessage().call();
		expect(miss).toMatchObject({cause: 'history_edited', sign: 'output_pruned', where});
		const newTokens = agent.messages
			.slice(-4, -2)
			.flatMap(({content}) => content)
			.flatMap(part => (part.text ?? part).split(' '));
		expect(Math.abs(miss.lost_tokens - (prompt - cached - newTokens.length))).toBeLessThan(40);
		expect(miss.lost_s).toBeCloseTo(miss.lost_tokens / prefillSpeed, 2);
		expect(excerpt.after).toBe('[cleared]');
		expect(JSON.stringify(miss)).not.toContain('cleared');
	},
);

test('a billing line invalidates the prompt prefix of a new session, unless the server removes it', async () => {
	for (const stripsBilling of [false, true]) {
		const fakeServer = createFakeServer({stripsBilling});
		const createSession = seed =>
			addBillingHeader(createAgent(fakeServer, {seed, protocol: messagesProtocol, sessionId: `${seed}`}), seed);
		await createSession(1).task(1);
		const {conversation, miss} = await createSession(2).addUserMessage().call();
		expect(conversation).toBe(2);
		if (stripsBilling) expect(miss).toBeNull();
		else expect(miss).toMatchObject({cause: 'system_changed', sign: 'billing_line', where: 'system[0]'});
	}
});

test('a template rewrite is not attributed to a change that the server ignores', async () => {
	const agent = addBillingHeader(
		createAgent(createFakeServer({stripsBilling: true, dropsReasoning: true}), {protocol: messagesProtocol}),
		1,
	);
	await agent.task();
	const {miss} = await addBillingHeader(agent, 2).addUserMessage().call();
	expect(miss).toMatchObject({cause: 'template_rewrote', sign: 'reasoning_removed', where: 'messages[1]'});
});

test('without cached token counts a miss is estimated, and a change that the engine does not render is no miss', async () => {
	for (const stripsBilling of [false, true]) {
		const agent = addBillingHeader(
			createAgent(createFakeServer({reportsHits: false, stripsBilling}), {protocol: messagesProtocol}),
			1,
		);
		const lastExplanation = (await agent.task()).at(-1);
		const {miss} = await addBillingHeader(agent, 2).addUserMessage().call();
		if (stripsBilling) expect(miss).toBeNull();
		else expect(miss).toMatchObject({sign: 'billing_line', estimated: true, lost_tokens: lastExplanation.prompt - 2});
	}
});

test("Ollama's constant zero on Responses is not treated as a cached token count", async () => {
	const explanations = await createAgent(createFakeServer({engine: 'ollama', cacheOff: true}), {
		protocol: responsesProtocol,
	}).task();
	expect(explanations.map(({miss}) => miss)).toEqual([null, null, null, null]);
});

test.each([
	['reasoning_not_sent', reply => reply.content.shift()],
	[
		'call_rewritten',
		({content}) => {
			const {path, text} = JSON.parse(content[1].arguments);
			content[1] = {...content[1], arguments: JSON.stringify({text, path})};
		},
	],
])('%s: the cache hit ends inside the last response', async (sign, applyChange) => {
	const agent = createAgent(createFakeServer());
	await agent.addUserMessage().call(500);
	applyChange(agent.messages.at(-2));
	const {miss} = await agent.call();
	expect(miss).toMatchObject({cause: 'history_edited', sign, where: 'messages[2]'});
	expect(miss.lost_tokens).toBeGreaterThan(400);
});

test('titles and subagents share a session but not a conversation, and a resume under a new id continues one', async () => {
	const fakeServer = createFakeServer();
	const mainAgent = createAgent(fakeServer, {sessionId: 's'});
	const titleAgent = createAgent(fakeServer, {seed: 2, kind: 2, sessionId: 's'});
	titleAgent.tools = [];
	const explanations = [
		await titleAgent.addUserMessage('Fix it.').answer(),
		await mainAgent.addUserMessage('Fix it.').call(),
		await createAgent(fakeServer, {seed: 3, sessionId: 's', subagentId: 'a'}).addUserMessage().call(),
		await createAgent(fakeServer, {seed: 4, kind: 4, sessionId: 's'}).addUserMessage().call(),
		await mainAgent.answer(),
	];
	mainAgent.sender.sessionId = 'resumed';
	explanations.push(await mainAgent.addUserMessage().call());
	expect(explanations.map(({conversation}) => conversation)).toEqual([1, 2, 3, 4, 2, 2]);
	expect(explanations.filter(({miss}) => miss)).toEqual([]);
});

test('a request for a summary is part of the compaction, and going back to an earlier message is no miss', async () => {
	const agent = createAgent(createFakeServer(), {sessionId: 's'});
	await agent.task();
	await agent.task(8);
	agent.messages.length = 9;
	expect((await agent.task()).filter(({miss}) => miss)).toEqual([]);
	const {tools} = agent;
	agent.tools = [];
	expect(await agent.addUserMessage().answer()).toMatchObject({
		conversation: 1,
		miss: {cause: 'compaction', sign: 'summary_request'},
	});
	agent.tools = tools;
	agent.messages.length = 1;
	expect(await agent.addUserMessage(generateProse(agent.random, 300)).call()).toMatchObject({
		conversation: 1,
		miss: {cause: 'compaction'},
	});
	expect((await agent.call()).miss).toBeNull();
});

test.each([
	['a summary', 100, 'compaction'],
	['a short note', 5, 'history_edited'],
])('%s replacing the oldest turns, of %i words, is diagnosed as %s', async (_name, wordCount, cause) => {
	const agent = createAgent(createFakeServer());
	await agent.task(12);
	agent.messages.splice(1, 7, {role: 'user', content: generateProse(agent.random, wordCount)});
	expect(await agent.addUserMessage().call()).toMatchObject({conversation: 1, miss: {cause, where: 'messages[1]'}});
});

test('a message put before the summary belongs to the compaction only on the next turn', async () => {
	const agent = createAgent(createFakeServer(), {sessionId: 's'});
	await agent.task(8);
	agent.messages.length = 1;
	const explanations = [await agent.addUserMessage(generateProse(agent.random, 300)).call()];
	for (let turn = 0; turn < 2; turn++) {
		agent.messages.splice(1, 0, {role: 'user', content: generateProse(agent.random, 300)});
		explanations.push(await agent.call());
	}
	expect(explanations.map(({miss}) => miss.cause)).toEqual(['compaction', 'compaction', 'history_edited']);
});

test('on llama.cpp, a new session is diagnosed as evicted only after another prompt has been evicted', async () => {
	const fakeServer = createFakeServer({engine: 'llama.cpp', block: 1, reportsBlockSize: true});
	const firstAgent = createAgent(fakeServer, {sessionId: 'first'});
	await firstAgent.task();
	async function getCauseAfterEviction(agent, seed) {
		fakeServer.replicas[0] = [];
		await createAgent(fakeServer, {seed, kind: seed, agent: 'pi'}).addUserMessage().call();
		return (await agent.addUserMessage().call()).miss.cause;
	}
	expect(await getCauseAfterEviction(createAgent(fakeServer, {seed: 2, sessionId: 'second'}), 11)).toBe('unknown');
	expect(await getCauseAfterEviction(firstAgent, 12)).toBe('evicted');
	expect(await getCauseAfterEviction(createAgent(fakeServer, {seed: 3, sessionId: 'third'}), 13)).toBe('evicted');
});

test('a failed request is not a miss, and sets no cache expectation', async () => {
	const agent = createAgent(createFakeServer()).addUserMessage();
	const explanations = [
		await agent.send([], 'error'),
		await agent.call(),
		await agent.send([], 'error'),
		await agent.call(),
	];
	expect(explanations).toMatchObject(Array(4).fill({conversation: 1, miss: null}));
});

test('rendering is rate-limited, and misses are still diagnosed', async () => {
	const fakeServer = createFakeServer({prefillSpeed: 1e6});
	const agent = createAgent(fakeServer);
	await agent.task(1);
	const started_s = fakeServer.now;
	for (let turn = 0; turn < 40; turn++) {
		agent.messages[0].content[0].text = `It is 12:${10 + turn}.`;
		const {miss} = await agent.addUserMessage().answer();
		if (turn > 0) expect(miss).toMatchObject({cause: 'system_changed', sign: 'clock', where: 'system[0]'});
	}
	expect(fakeServer.renderCount / 2).toBeLessThan(40);
	expect(fakeServer.renderCount / 2).toBeLessThanOrEqual(
		renderLimits.burst + (fakeServer.now - started_s) / renderLimits.interval_s,
	);
});

test('over its memory limits it evicts the oldest text, and then the oldest conversation', async () => {
	const fakeServer = createFakeServer({limits: {...conversationMemoryLimits, turns: 3, bodyBytes: 20_000}});
	const agents = [1, 2, 3, 4].map(seed => createAgent(fakeServer, {seed, kind: seed}));
	for (const agent of agents) await agent.task();
	expect(fakeServer.getMemoryUsage().turns).toBe(3);
	expect(fakeServer.getMemoryUsage().bodyBytes).toBeLessThanOrEqual(20_000);
	agents[1].tools.reverse();
	const miss = {cause: 'tools_changed', sign: 'tools_reordered', where: 'tools[0]'};
	expect(await agents[1].addUserMessage().call()).toMatchObject({conversation: 2, miss, excerpt: null});
	expect((await agents[0].addUserMessage().call()).conversation).toBe(5);
});

test('a fix depends on the subcause, the agent and the engine', () => {
	const reasoningRemovedMiss = {cause: 'template_rewrote', sign: 'reasoning_removed'};
	expect(describeMiss(reasoningRemovedMiss)).toBe('The template drops earlier reasoning at each new user message.');
	expect(getMissFix(reasoningRemovedMiss, 'pi', llamaCpp)).toContain(
		` --chat-template-kwargs '{"preserve_thinking":true}'`,
	);
	expect(getMissFix(reasoningRemovedMiss, 'claude-code', vllm)).toContain('--default-chat-template-kwargs');
	expect(getMissFix({cause: 'system_changed', sign: 'billing_line'}, null, vllm)).toContain('ATTRIBUTION_HEADER=0');
	expect(getMissFix({cause: 'checkpoint', sign: 'output_pruned'}, 'opencode', llamaCpp)).toMatch(
		/"prune": false.*--ctx-checkpoints/,
	);
	expect(getMissFix({cause: 'history_edited', sign: 'call_rewritten'}, 'opencode', vllm)).not.toContain('prune');
	expect(getMissFix({cause: 'evicted', sign: 'long_pause'}, null, ollama)).toContain('OLLAMA_KEEP_ALIVE');
	expect(getMissFix({cause: 'compaction', sign: null}, 'codex', vllm)).toBeNull();
	expect(getMissFix({cause: 'unknown', sign: null}, 'codex', vllm)).toMatch(/^Look in the log.*no checkpoint/);
	expect(getMissFix({cause: 'unknown', sign: null}, 'codex', ollama)).toBeNull();
});

/**
 * Creates a subagent that, like Qwen Code's memory extractor, has the main history, its own system prompt and a subset
 * of the tools.
 */
function forkAgent(fakeServer, mainAgent, seed) {
	const fork = createAgent(fakeServer, {seed, ...mainAgent.sender});
	fork.tools = mainAgent.tools.slice(0, 2);
	fork.messages = [
		{role: 'system', content: `Save what is worth remembering.\n${generateProse(createRandom(0), 450)}`},
		...mainAgent.messages.slice(1),
	];
	return fork.addUserMessage(`Update the notes. ${generateProse(createRandom(1), 900)}`);
}

test.each([null, 's'])('a subagent that gets the whole history is its own conversation (session %s)', async id => {
	const fakeServer = createFakeServer();
	const mainAgent = createAgent(fakeServer, {sessionId: id});
	const explanations = [];
	for (const seed of [2, 3, 4]) {
		explanations.push(...(await mainAgent.task(1)));
		const fork = forkAgent(fakeServer, mainAgent, seed);
		explanations.push(await fork.call(), await fork.answer());
	}
	expect(explanations.filter(({miss}) => miss)).toEqual([]);
	expect(explanations.map(({conversation}) => conversation)).toEqual([1, 1, 2, 2, 1, 1, 3, 3, 1, 1, 4, 4]);
});

test('a side request that ends in the same long message each time follows the latest turn', async () => {
	const agent = createAgent(createFakeServer());
	const instructions = generateProse(agent.random, 900);
	const explanations = [];
	for (let turn = 0; turn < 3; turn++) {
		explanations.push(
			await agent.addUserMessage().answer(),
			await agent.addUserMessage(instructions).send([{type: 'text', text: 'Go on'}]),
		);
		agent.messages.pop();
	}
	expect(explanations).toMatchObject(Array(6).fill({conversation: 1, miss: null}));
});

test.each([
	['its tools', 'tools_changed', agent => agent.tools.splice(1)],
	['its whole system text', 'system_changed', agent => agent.messages.splice(0, 1, {role: 'system', content: 'Plan.'})],
	[
		'a tool and a line about it',
		'tools_changed',
		agent => {
			agent.tools.shift();
			for (const part of agent.messages[0].content) part.text += ' You cannot read.';
		},
	],
])('after such a subagent, a change of %s in the main conversation is diagnosed', async (_name, cause, applyChange) => {
	const fakeServer = createFakeServer();
	const mainAgent = createAgent(fakeServer);
	await mainAgent.task();
	await forkAgent(fakeServer, mainAgent, 2).answer();
	applyChange(mainAgent);
	expect(await mainAgent.addUserMessage().call()).toMatchObject({conversation: 1, miss: {cause}});
});

test('a change after a billing line that the server removes is found in the same text segment', async () => {
	const agent = createAgent(createFakeServer({stripsBilling: true}), {protocol: messagesProtocol});
	const [{text}] = agent.messages[0].content;
	const setSystemPrompt = (version, time) => {
		agent.messages[0].content[0].text = `x-anthropic-billing-header: cc_version=${version};\nIt is ${time}. ${text}`;
	};
	setSystemPrompt(1, '12:10');
	await agent.task();
	setSystemPrompt(22, '12:11');
	const {miss, excerpt} = await agent.addUserMessage().call();
	expect(miss).toMatchObject({cause: 'system_changed', sign: 'clock', where: 'system[0]'});
	expect(excerpt.after).toMatch(/^1\. /);
});

test('a miss is not attributed to a billing line once the earlier text has been evicted', async () => {
	const fakeServer = createFakeServer({limits: {...conversationMemoryLimits, bodyBytes: 1}});
	const agent = createAgent(fakeServer, {protocol: messagesProtocol});
	const [part] = agent.messages[0].content;
	part.text = `x-anthropic-billing-header: cc_version=1;\n${part.text}`;
	await agent.task();
	await createAgent(fakeServer, {seed: 2, kind: 2}).addUserMessage().call();
	part.text += ' On branch main.';
	expect((await agent.addUserMessage().call()).miss).toMatchObject({
		cause: 'system_changed',
		sign: null,
		where: 'system[0]',
	});
});

test('a billing line in its own segment is diagnosed without the earlier text', async () => {
	const fakeServer = createFakeServer({limits: {...conversationMemoryLimits, bodyBytes: 1}});
	const agent = addBillingHeader(createAgent(fakeServer, {protocol: messagesProtocol}), 1);
	await agent.task();
	await createAgent(fakeServer, {seed: 2, kind: 2}).addUserMessage().call();
	expect(await addBillingHeader(agent, 2).addUserMessage().call()).toMatchObject({
		miss: {sign: 'billing_line'},
		excerpt: null,
	});
});

test('going back to the first message and writing a short one is no compaction', async () => {
	const agent = createAgent(createFakeServer({block: 1, reportsBlockSize: true}), {sessionId: 's'});
	await agent.task(8);
	agent.messages.length = 1;
	expect((await agent.addUserMessage('a b c '.repeat(20)).call()).miss).toBeNull();
});

test('a long first message that is edited in place is no compaction', async () => {
	const agent = createAgent(createFakeServer(), {sessionId: 's'});
	await agent.addUserMessage(generateProse(agent.random, 600)).call();
	await agent.call();
	await agent.call();
	await agent.call();
	agent.messages.length = 2;
	agent.messages[1].content = `Please ${agent.messages[1].content}`;
	expect((await agent.call()).miss).toBeNull();
});

test('a blank system message is not matched at the divergence point', async () => {
	const agent = createAgent(createFakeServer({dropsReasoning: true}));
	await agent.task();
	agent.messages.push({role: 'system', content: '\n'});
	expect((await agent.addUserMessage().call()).miss).toMatchObject({
		cause: 'template_rewrote',
		sign: 'reasoning_removed',
	});
});
