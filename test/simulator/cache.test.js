import * as fc from 'fast-check';
import {expect, onTestFinished, test, vi} from 'vitest';
import {startSimulator} from '../../source/simulator/server.ts';
import {encodeText, tokenizeText} from '../../source/simulator/tokenizer.ts';
import {createSimulatorClient, createTokenIds, startTestSimulator} from '../helpers/simulator.js';

async function measureCachedTokens(server, prompts, fields) {
	const cachedTokens = [];
	for (const prompt of prompts)
		cachedTokens.push((await server.complete(prompt, fields)).usage.prompt_tokens_details.cached_tokens);
	return cachedTokens;
}

test('hits are whole blocks, and the last prompt token is always computed', async () => {
	const server = await startTestSimulator();
	expect(
		await measureCachedTokens(server, [
			createTokenIds(1, 64),
			createTokenIds(1, 64),
			createTokenIds(1, 65),
			createTokenIds(1, 40),
		]),
	).toEqual([0, 48, 64, 32]);
	expect(server.log.map(entry => entry.computed_tokens)).toEqual([64, 16, 1, 8]);
	expect(await server.metric('prefix_cache_queries_total')).toBe(233);
	expect(await server.metric('prefix_cache_hits_total')).toBe(144);
	expect(await server.metric('prompt_tokens_total')).toBe(233);
	expect(await server.metric('generation_tokens_total')).toBe(4);
});

test('a changed token ends the hit at its block, and a salt hides the prefix', async () => {
	const server = await startTestSimulator();
	const prompt = createTokenIds(1, 100);
	expect(await measureCachedTokens(server, [prompt, prompt.with(40, 5), prompt.with(0, 5)])).toEqual([0, 32, 0]);
	expect(await measureCachedTokens(server, [prompt, prompt], {cache_salt: 'mine'})).toEqual([0, 96]);
});

test('eviction takes the tail of the prompt that was used least recently', async () => {
	const server = await startTestSimulator({pool_tokens: 160});
	const [first, second, third] = [createTokenIds(1, 64), createTokenIds(2, 64), createTokenIds(3, 64)];
	// The third prompt takes the only free block of ten, the first prompt's old tail block, and the second prompt's last
	// two.
	expect(await measureCachedTokens(server, [first, second, first, third, second])).toEqual([0, 0, 48, 0, 32]);
});

// Recorded from vLLM 0.10.2 with --num-gpu-blocks-override 512 (one block is reserved) and 8 output tokens.
// Each entry is conversation:prompt tokens:cached tokens.
const vllmTrace = `
	5:1034:0 2:952:0 3:1160:0 4:1161:0 2:992:944 5:1035:1024 1:1081:0 1:1126:1072
	1:1126:1120 5:1103:1024 2:998:992 3:1160:1152 3:1191:1152 2:1034:992 0:1257:0 2:1079:1024
	3:1191:1184 2:1096:1072 5:1103:1088 1:1126:1120 6:1105:0 4:1177:1008 6:1137:1104 4:1239:1168
	3:1209:1184 2:1116:1088 6:1137:1136 0:1265:1072 3:1232:1200 6:1155:1136 3:1241:1232 6:1155:1152
	5:1181:848 3:1255:1232 0:1317:1264 0:1317:1312 2:1116:1104 4:1239:1232 6:1155:1152 3:1255:1248
	3:1268:1248 6:1155:1152 0:1369:1312 2:1179:1104 4:1319:1232 5:1181:1168 4:1319:1312 6:1155:1152
	2:1179:1168 1:1151:192 3:1274:672 4:1407:1312 3:1358:1264 4:1495:1392 2:1179:1168 0:1395:400
	4:1530:1488 1:1151:1136 6:1155:1152 4:1592:1520 0:1456:1392 4:1634:1584 4:1634:1632 4:1715:1632
	4:1736:1712 1:1152:1136 5:1246:0 0:1542:1456 1:1181:1152 2:1226:1072 5:1249:1232 5:1307:1248
	1:1239:1168 1:1300:1232 4:1781:1728 1:1378:1296 5:1307:1296 6:1155:608 3:1367:0 4:1821:1776`;

test('seven conversations that overflow the KV cache get the same cached tokens as on a real vLLM', async () => {
	const server = await startTestSimulator({pool_tokens: 511 * 16});
	const requests = vllmTrace.match(/\S+/g).map(request => request.split(':').map(Number));
	const prompts = requests.map(([conversationId, length]) => createTokenIds(conversationId, length));
	expect(await measureCachedTokens(server, prompts, {max_tokens: 8})).toEqual(requests.map(request => request[2]));
});

test("a reply that is fed back hits on the model's own tokens", async () => {
	const server = await startTestSimulator({block_size: 1});
	const firstResponse = await server.chat('Describe the code.', {max_tokens: 100, ignore_eos: true});
	const messages = [
		{role: 'user', content: 'Describe the code.'},
		firstResponse.choices[0].message,
		{role: 'user', content: 'Go on.'},
	];
	const {usage} = await server.post('/v1/chat/completions', {messages});
	expect(usage.prompt_tokens_details.cached_tokens).toBe(firstResponse.usage.total_tokens - 1);
});

test('samples share their prompt, unless prompt logprobs make each skip the cache', async () => {
	const server = await startTestSimulator();
	await server.complete(createTokenIds(1, 100), {n: 3});
	const {choices} = await server.complete(createTokenIds(1, 100), {n: 3, prompt_logprobs: 0});
	expect(server.log.map(entry => entry.computed_tokens)).toEqual([108, 300]);
	expect(choices[2].prompt_logprobs).toHaveLength(100);
	expect(choices[2].prompt_logprobs.slice(0, 2)).toMatchObject([null, {1000001: {rank: 1}}]);
});

test('with prefix caching off, nothing hits', async () => {
	const server = await startTestSimulator({prefix_caching: false});
	expect(await measureCachedTokens(server, [createTokenIds(1, 100), createTokenIds(1, 100)])).toEqual([0, 0]);
	expect(await server.metric('cache_config_info', 'enable_prefix_caching="False"')).toBe(1);
});

test('a cache that is not reported still works', async () => {
	const server = await startTestSimulator({report_cached: false});
	await server.complete(createTokenIds(1, 100));
	expect((await server.complete(createTokenIds(1, 100))).usage).not.toHaveProperty('prompt_tokens_details');
	expect(server.log[1].cached_tokens).toBe(96);
});

test.each([
	[null, '1600'],
	[4800, '4800'],
	[0, 'None'],
])('a reported capacity of %s tokens changes the metrics and not the KV cache', async (claimed_pool_tokens, label) => {
	const server = await startTestSimulator({pool_tokens: 1600, claimed_pool_tokens});
	expect(await server.metric('cache_config_info', `kv_cache_size_tokens="${label}"`)).toBe(1);
	expect(
		await measureCachedTokens(server, [createTokenIds(1, 1590), createTokenIds(2, 1590), createTokenIds(1, 1590)]),
	).toEqual([0, 0, 0]);
});

test('clients that disconnect release their slot, their blocks and their queue position', async () => {
	// Uses real time, so that a decode step of 1,000 s blocks the first request.
	const startedSimulator = await startSimulator({decode_tok_s: 0.001, slots: 1, pool_tokens: 1600});
	onTestFinished(startedSimulator.close);
	const server = {...startedSimulator, ...createSimulatorClient(startedSimulator.url)};
	const abortController = new AbortController();
	const sendPrompt = conversationId =>
		server.send(
			'/v1/completions',
			{prompt: createTokenIds(conversationId, 150), max_tokens: 9, stream: true},
			{signal: abortController.signal},
		);
	const readLoadMetrics = () =>
		Promise.all(
			['num_requests_running', 'num_requests_waiting', 'kv_cache_usage_perc'].map(name => server.metric(name)),
		);
	const responses = [await sendPrompt(1), await sendPrompt(2)];
	expect(responses.map(response => response.status)).toEqual([200, 200]);
	expect(await readLoadMetrics()).toEqual([1, 1, expect.closeTo(0.1)]);
	await vi.waitFor(() => expect(server.log[0].output_tokens).toBe(1), 60_000);

	abortController.abort();
	await vi.waitFor(async () => expect(await readLoadMetrics()).toEqual([0, 0, 0]), 60_000);
	expect(server.log.map(entry => entry.outcome)).toEqual(['aborted', 'aborted']);
});

test('tokens concatenate to their text, and appending text changes at most the last token', async () => {
	const text = fc.oneof(fc.string({unit: 'grapheme'}), fc.string({unit: fc.constantFrom(...'ab 1\n.')}));
	const assertStablePrefix = (prefix, suffix) => {
		const tokens = tokenizeText(prefix);
		expect(tokens.map(token => token.text).join('')).toBe(prefix);
		const stableIds = tokens.slice(0, -1).map(token => token.id);
		expect(encodeText(prefix + suffix).slice(0, stableIds.length)).toEqual(stableIds);
	};
	await fc.assert(fc.property(text, text, assertStablePrefix), {seed: 1, numRuns: 500});
});
