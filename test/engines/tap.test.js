import {readFileSync} from 'node:fs';
import {join} from 'node:path';
import {describe, expect, onTestFinished, test, vi} from 'vitest';
import {createRandom} from '../../source/base/random.ts';
import {spawnCli} from '../helpers/cli.js';
import {generateProse} from '../tap/fake-server.js';
import {useServer} from './helpers.js';
import {startEngine} from './servers.js';

/** One random generator for the whole file, so that no test hits another test's cached prompts. */
const random = createRandom(1, 1);
const generateText = wordCount => generateProse(random, wordCount);

async function postJson(url, sessionId, body) {
	const response = await fetch(url, {
		method: 'POST',
		headers: {'content-type': 'application/json', 'x-session-id': sessionId},
		body: JSON.stringify({model: 'tiny', max_tokens: 8, temperature: 0, ...body}),
	});
	expect(response.status).toBe(200);
	return response.json();
}

function createConversation(url, system = generateText(2000)) {
	const sessionId = String(random.generateInteger(1e9));
	const messages = [{role: 'system', content: system}];
	async function sendTurns(...wordCounts) {
		for (const wordCount of wordCounts) {
			messages.push({role: 'user', content: generateText(wordCount)});
			const {choices} = await postJson(`${url}/v1/chat/completions`, sessionId, {messages});
			messages.push({role: 'assistant', content: choices[0].message.content});
		}
	}
	return {messages, sendTurns};
}

/** Calls `sendTraffic` with the URL of a tap in front of `engine`. */
async function runWithTap(engine, sendTraffic) {
	const tap = spawnCli(['tap', '--url', engine.url, '--port', '0', '--out', 'tap.json']);
	await vi.waitUntil(() => tap.output.stdout.includes('\n'), {timeout: 120_000});
	await sendTraffic(tap.output.stdout.split('\n')[0]);
	tap.signal('SIGINT');
	await tap.done;
	const {requests, findings} = JSON.parse(readFileSync(join(tap.cwd, 'tap.json'), 'utf8'));
	return {
		requests,
		misses: requests.flatMap(({miss}) => miss ?? []),
		findings: findings.filter(({code}) => code === 'cache_miss'),
	};
}

function editMessage(message, positionRatio) {
	const offset = Math.round(message.content.length * positionRatio);
	message.content = `${message.content.slice(0, offset)} edited ${message.content.slice(offset)}`;
}

/** Edits the middle of a long message, after a request from another conversation. */
async function editLongMessage(url) {
	const {messages, sendTurns} = createConversation(url);
	await sendTurns(500, 500, 3000);
	await createConversation(url, generateText(100)).sendTurns(20);
	editMessage(messages[5], 0.5);
	await sendTurns(50);
}

/** Two sessions share a system prompt and diverge well before the end of their first prompts. */
async function startTwoSessions(url) {
	const system = generateText(3000);
	await createConversation(url, system).sendTurns(1500);
	await createConversation(url, generateText(100)).sendTurns(20);
	await createConversation(url, system).sendTurns(1500);
}

describe.each([
	['sliding', ['--swa-full']],
	['hybrid', ['--checkpoint-every-n-tokens', '512', '--batch-size', '512']],
])('the tap on llama.cpp with the %s model', (model, fixFlags) => {
	async function startLlamaCpp(flags = []) {
		const engine = await startEngine('llama.cpp', flags, {model});
		onTestFinished(engine.stop);
		return engine;
	}

	test('finds no miss in conversations that only grow', async () => {
		const {requests, misses} = await runWithTap(await startLlamaCpp(), async url => {
			const conversations = [createConversation(url), createConversation(url)];
			for (const wordCount of [800, 20, 1500]) for (const {sendTurns} of conversations) await sendTurns(wordCount);
		});
		expect(requests.map(request => request.conversation)).toEqual([1, 2, 1, 2, 1, 2]);
		expect(misses).toEqual([]);
	});

	test('finds no miss after a short turn whose response is not sent back', async () => {
		const {requests, misses} = await runWithTap(await startLlamaCpp(), async url => {
			const {messages, sendTurns} = createConversation(url);
			await sendTurns(500, 20);
			messages.at(-1).content = 'Done.';
			await sendTurns(500);
		});
		expect(requests).toHaveLength(3);
		expect(misses).toEqual([]);
	});

	test('reports the checkpoint that an edit falls back to, and its fix works', async () => {
		const {requests, misses, findings} = await runWithTap(await startLlamaCpp(), editLongMessage);
		const lost_tokens = requests[2].prompt_tokens - requests[4].cached_tokens;
		expect(requests[4].cached_tokens).toBeLessThan(requests[1].prompt_tokens);
		expect(misses).toMatchObject([{cause: 'checkpoint', where: 'messages[5]', lost_tokens}]);
		expect(findings).toMatchObject([{advice: expect.stringContaining(fixFlags[0])}]);

		const fixedResult = await runWithTap(await startLlamaCpp(fixFlags), editLongMessage);
		expect(fixedResult.misses).toMatchObject([{cause: 'history_edited', where: 'messages[5]'}]);
		expect(fixedResult.misses[0].lost_tokens).toBeLessThan(lost_tokens * 0.7);
	});

	test('does not report eviction for a new session that finds no checkpoint', async () => {
		const engine = await startLlamaCpp();
		const {misses, findings} = await runWithTap(engine, startTwoSessions);
		expect(misses).toMatchObject([{cause: 'unknown'}]);
		expect(findings).toMatchObject([{advice: expect.stringContaining(fixFlags[0])}]);
		expect(engine.log()).toContain(findings[0].advice.match(/"(.+)"/)[1]);
		await engine.stop();

		expect((await runWithTap(await startLlamaCpp(fixFlags), startTwoSessions)).findings).toEqual([]);
	});
});

test('on vLLM with a sliding window, the tap reports the checkpoint and no eviction, and its fix works', async () => {
	async function runTapWithFlags(flags) {
		const slidingWindowOverrides = JSON.stringify({architectures: ['MistralForCausalLM'], sliding_window: 128});
		const engine = await startEngine('vllm', ['--hf-overrides', slidingWindowOverrides, ...flags]);
		onTestFinished(engine.stop);
		const result = await runWithTap(engine, async url => {
			const {messages, sendTurns} = createConversation(url);
			await sendTurns(500, 500, 3000);
			editMessage(messages[5], 0.5);
			await sendTurns(50);
			await startTwoSessions(url);
		});
		await engine.stop();
		return result;
	}

	const fixFlags = ['--prefix-cache-retention-interval', '256'];
	const {misses, findings} = await runTapWithFlags([]);
	expect(misses).toMatchObject([{cause: 'checkpoint', where: 'messages[5]'}, {cause: 'unknown'}]);
	expect(findings).toMatchObject(Array(2).fill({advice: expect.stringContaining(fixFlags[0])}));
	expect((await runTapWithFlags(fixFlags)).misses).toMatchObject([{cause: 'history_edited', where: 'messages[5]'}]);
});

describe('the tap on llama.cpp with a model that needs no checkpoints', () => {
	const engine = useServer(() => startEngine('llama.cpp', ['--parallel', '2', '--ctx-size', '65536']));

	test('attributes the miss to an early edit that moves the prompt to another slot', async () => {
		const {requests, misses} = await runWithTap(engine, async url => {
			await createConversation(url, generateText(100)).sendTurns(20);
			const {messages, sendTurns} = createConversation(url);
			await sendTurns(3000, 3000);
			editMessage(messages[0], 0.25);
			await sendTurns(50);
		});
		expect(requests.at(-1).cached_tokens).toBeLessThan(10);
		expect(misses).toMatchObject([{cause: 'system_changed', where: 'system[0]'}]);
	});

	test("counts a summary's instructions, and the summary, as a compaction", async () => {
		const {misses, findings} = await runWithTap(engine, async url => {
			const promptPrefix = {system: generateText(1000), tools: [{name: 'read', input_schema: {type: 'object'}}]};
			const sendMessages = messages => postJson(`${url}/v1/messages`, 'compacting', {...promptPrefix, messages});
			const toolMessages = [1, 2, 3, 4].flatMap(id => [
				{role: 'assistant', content: [{type: 'tool_use', id: `call_${id}`, name: 'read', input: {}}]},
				{role: 'user', content: [{type: 'tool_result', tool_use_id: `call_${id}`, content: generateText(1200)}]},
			]);
			const history = [{role: 'user', content: generateText(30)}, ...toolMessages];
			await sendMessages(history);
			history.at(-1).content.push({type: 'text', text: `Write a summary. ${generateText(400)}`});
			await sendMessages(history);
			history.at(-1).content.pop();
			await sendMessages([{role: 'user', content: generateText(200)}, ...toolMessages.slice(2)]);
		});
		expect(misses.map(({cause}) => cause)).toEqual(['compaction', 'compaction']);
		expect(findings).toEqual([]);
	});
});
