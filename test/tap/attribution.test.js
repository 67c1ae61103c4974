import {expect, test} from 'vitest';
import {getMissFix} from '../../source/tap/misses/fixes.ts';
import {createAgent, createFakeServer, generateProse} from './fake-server.js';

/** Runs `agents` in turn, and returns the causes of their misses. */
async function listMissCauses(agents, turnCount, beforeRequest) {
	const misses = [];
	for (const agent of agents) agent.addUserMessage();
	for (let turn = 0; turn < turnCount; turn++) {
		for (const agent of agents) {
			beforeRequest();
			const {miss} = await agent.call();
			if (turn > 0 && miss) misses.push(miss);
		}
	}
	return misses;
}

test('round robin before a mostly empty cache is never eviction', async () => {
	const server = createFakeServer({info: {pool_tokens: 512_000}});
	const agents = [1, 2, 3].map(seed => createAgent(server, {seed, sessionId: `${seed}`}));
	const misses = await listMissCauses(agents, 8, () => {
		server.replica = 1 - server.replica;
	});
	expect(misses.map(({cause}) => cause)).toEqual(Array(18).fill('other_replica'));
});

test.each([
	[4, 'slot_overwritten', '--slot-prompt-similarity 0'],
	[1, 'other_prompts', 'add memory'],
])('two sessions that share one of %i slots are %s', async (slots, sign, fix) => {
	const server = createFakeServer({engine: 'llama.cpp', block: 1, info: {slots, window: 65_536}});
	const agents = [1, 2].map(seed => createAgent(server, {seed}));
	const misses = await listMissCauses(agents, 4, () => {
		server.replicas[0] = server.replicas[0].slice(-1);
	});
	expect(misses).toMatchObject(Array(6).fill({cause: 'evicted', sign}));
	expect(getMissFix(misses[0], null, {id: 'llama.cpp', advice: {growPool: 'add memory'}})).toContain(fix);
});

test('conversations that read the same long file stay separate', async () => {
	const server = createFakeServer();
	const agents = [1, 2, 3, 4].map(seed => createAgent(server, {seed}).addUserMessage(`Solve task ${seed}.`));
	const readme = generateProse(agents[0].random, 3000);
	for (let turn = 0; turn < 3; turn++) {
		for (const [index, agent] of agents.entries()) {
			const text = turn === 0 ? 'cat README.md' : `cat module_${index}_${turn}.py`;
			expect(await agent.send([{type: 'text', text}])).toMatchObject({conversation: index + 1, miss: null});
			agent.messages.push({role: 'assistant', content: text});
			agent.addUserMessage(turn === 0 ? readme : undefined);
		}
	}
});

test('sessions that start with the same example dialogue stay separate', async () => {
	const server = createFakeServer();
	for (const seed of [1, 2]) {
		const agent = createAgent(server, {seed}).addUserMessage('Here is an example. '.repeat(300));
		for (const content of ['I will follow it. '.repeat(20), 'I have read the file.']) {
			agent.messages.push({role: 'assistant', content});
			agent.addUserMessage();
		}
		expect(await agent.answer()).toMatchObject({conversation: seed, miss: null});
	}
});

test('removing the name field of a tool result is an edit of that message', async () => {
	const agent = createAgent(createFakeServer({reportsHits: false, renders: false})).addUserMessage();
	await agent.call();
	const [result] = agent.messages[3].content;
	result.extra = {name: 'write'};
	await agent.call();
	result.extra = undefined;
	expect((await agent.call()).miss).toMatchObject({cause: 'history_edited', where: 'messages[3]'});
});
