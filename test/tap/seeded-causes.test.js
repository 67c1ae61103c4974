import {expect, test} from 'vitest';
import {protocols} from '../../source/api/protocols/all-protocols.ts';
import {createRandom} from '../../source/base/random.ts';
import {getSweepSize} from '../helpers/sweeps.js';
import {createAgent, createFakeServer, generateProse} from './fake-server.js';

const sendOtherClientRequest = (fakeServer, seed) =>
	createAgent(fakeServer, {seed: seed + 1e6, kind: seed + 1e6, client: 'other'})
		.addUserMessage()
		.answer();
const getPartsByType = (agent, type) =>
	agent.messages.flatMap(({content}) => content).filter(part => part.type === type);

/**
 * Each change is applied after a task of several tool calls. Those with `byAgent` can be diagnosed without cached token
 * counts.
 */
const missScenarios = [
	{
		cause: 'system_changed',
		byAgent: true,
		make(agent) {
			const part = agent.random.pickItem(agent.messages[0].content);
			const offset = agent.random.generateInteger(part.text.length);
			part.text = `${part.text.slice(0, offset)} branch main ${part.text.slice(offset)}`;
		},
	},
	{cause: 'tools_changed', byAgent: true, make: agent => agent.tools.reverse()},
	{cause: 'tools_changed', byAgent: true, make: agent => agent.tools.splice(agent.random.generateInteger(4), 1)},
	{
		cause: 'history_edited',
		byAgent: true,
		make(agent) {
			getPartsByType(agent, 'tool_result')[agent.random.generateInteger(2)].content = '[cleared]';
		},
	},
	{
		cause: 'history_edited',
		byAgent: true,
		make(agent) {
			agent.messages[1].content = `Today ${agent.messages[1].content}`;
		},
	},
	{
		cause: 'history_edited',
		byAgent: true,
		make(agent) {
			for (const message of agent.messages)
				if (message.role === 'assistant') message.content = message.content.slice(1);
		},
	},
	{
		cause: 'compaction',
		byAgent: true,
		make(agent) {
			const retainedMessages =
				agent.sender.sessionId && agent.random.generateInteger(2) ? [] : agent.messages.slice(-1);
			agent.messages = [
				agent.messages[0],
				{role: 'user', content: generateProse(agent.random, 400)},
				...retainedMessages,
			];
		},
	},
	{cause: 'template_rewrote', server: {dropsReasoning: true}},
	{
		cause: 'template_rewrote',
		server: {hoistsSystem: true},
		make: agent => agent.messages.push({role: 'system', content: 'Few tokens are left.'}),
	},
	{
		cause: 'evicted',
		async make(agent, fakeServer, seed) {
			const remainingTokens = agent.random.generateInteger(2) * agent.random.generateInteger(2000);
			for (const cacheEntry of fakeServer.replicas[0]) cacheEntry.tokens = cacheEntry.tokens.slice(0, remainingTokens);
			await sendOtherClientRequest(fakeServer, seed);
		},
	},
	{
		cause: 'evicted',
		make(_agent, fakeServer) {
			fakeServer.replicas[0] = [];
			fakeServer.now += 600;
		},
	},
	{
		cause: 'checkpoint',
		server: {checkpoint: 2048},
		calls: 7,
		// The edit is well past a checkpoint, and the server caches only the last prompt.
		make(agent, fakeServer) {
			fakeServer.replicas[0] = fakeServer.replicas[0].slice(-1);
			const editedPart = getPartsByType(agent, 'tool_result').findLast(
				({content}) => fakeServer.offsetOf(agent, content) % 2048 > 500,
			);
			editedPart.content = `Edited ${editedPart.content}`;
		},
	},
	{
		cause: 'other_replica',
		make(agent, fakeServer) {
			fakeServer.replicas[1] = fakeServer.replicas[0].slice(0, 1 + agent.random.generateInteger(2));
			fakeServer.replica = 1;
		},
	},
	{cause: 'cache_off', server: {cacheOff: true}},
];

function generateServerSettings(random) {
	return {
		block: random.pickItem([1, 16, 64]),
		reportsBlockSize: random.generateInteger(2) === 0,
		toolsFirst: random.generateInteger(2) === 0,
		addsGenerationPrefix: random.generateInteger(2) === 0,
		renders: random.generateInteger(5) > 0,
	};
}

const generateAgent = (fakeServer, random, seed) =>
	createAgent(fakeServer, {
		seed,
		kind: seed,
		protocol: protocols[seed % 3],
		sessionId: random.generateInteger(2) ? `${seed}` : null,
	});

test('of conversations with one change each, 95% get the right cause and at most 1% a wrong one', async () => {
	const conversationCount = getSweepSize({quick: 210, full: 1000});
	expect(protocols).toHaveLength(3);
	const undiagnosed = [];
	const misdiagnosed = [];
	for (let seed = 0; seed < conversationCount; seed++) {
		const random = createRandom(seed);
		const missScenario = missScenarios[seed % missScenarios.length];
		const reportsHits = !missScenario.byAgent || random.generateInteger(5) > 0;
		const fakeServer = createFakeServer({...generateServerSettings(random), reportsHits, ...missScenario.server});
		const agent = generateAgent(fakeServer, random, seed);
		const initialExplanations = await agent.task(missScenario.calls ?? 3 + random.generateInteger(3));
		if (missScenario.cause !== 'cache_off')
			expect(initialExplanations.map(({miss}) => miss).filter(Boolean), `seed ${seed}`).toEqual([]);
		await missScenario.make?.(agent, fakeServer, seed);
		const {conversation, miss} = await agent.addUserMessage().call();
		expect(conversation, `seed ${seed}`).toBe(initialExplanations[0].conversation);
		if (miss?.cause === 'unknown') undiagnosed.push(`${seed}: ${missScenario.cause}`);
		else if (miss?.cause !== missScenario.cause) misdiagnosed.push(`${seed}: ${miss?.cause} for ${missScenario.cause}`);
	}
	expect(misdiagnosed.length, misdiagnosed.join('\n')).toBeLessThanOrEqual(0.01 * conversationCount);
	expect(misdiagnosed.length + undiagnosed.length, undiagnosed.join('\n')).toBeLessThanOrEqual(
		0.05 * conversationCount,
	);
});

test('concurrent healthy users keep separate conversations and have no misses', async () => {
	for (let seed = 0; seed < getSweepSize({quick: 30, full: 90}); seed++) {
		const random = createRandom(seed);
		const fakeServer = createFakeServer({
			...generateServerSettings(random),
			reportsHits: random.generateInteger(5) > 0,
		});
		const hasIds = random.generateInteger(2) === 0;
		const agents = [0, 1, 2].map(userIndex => {
			const sessionId = hasIds ? `${userIndex}` : null;
			return createAgent(fakeServer, {
				seed: seed * 3 + userIndex,
				protocol: protocols[seed % 3],
				sessionId,
			}).addUserMessage('Fix the tests.');
		});
		const conversationIds = agents.map(() => new Set());
		for (let step = 0; step < 15; step++) {
			const userIndex = step < 3 ? step : random.generateInteger(3);
			const agent = agents[userIndex];
			const isAnswer = random.generateInteger(3) === 0;
			const explanations = [await (isAnswer ? agent.answer() : agent.call())];
			if (isAnswer) {
				// A side request, whose last message the next request replaces.
				explanations.push(
					await agent.addUserMessage(generateProse(random, 300)).send([{type: 'text', text: 'Run the tests'}]),
				);
				agent.messages.pop();
				agent.addUserMessage();
			}
			for (const {conversation, miss} of explanations) {
				expect(miss, `seed ${seed}`).toBeNull();
				conversationIds[userIndex].add(conversation);
			}
		}
		expect(
			conversationIds.map(userConversationIds => [...userConversationIds]),
			`seed ${seed}`,
		).toEqual([[1], [2], [3]]);
		expect(fakeServer.renderCount).toBe(0);
	}
});
