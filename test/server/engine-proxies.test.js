import {describe, expect, test} from 'vitest';
import {requestCompletion} from '../../source/api/protocols/generate.ts';
import {identifyServer} from '../../source/server/identify.ts';
import {
	getEngineAdvice,
	identifyMockServer,
	probeMockServer,
	respondWithFixture,
	respondWithJson,
	respondWithText,
} from '../helpers/engines.js';
import {runLoop, startTestServer} from '../helpers/loop.js';

const oneTurn = {turns: 1};
const respondWithProps = (total_slots, n_ctx) => respondWithJson({total_slots, default_generation_settings: {n_ctx}});
const llamaMetrics = respondWithText('llamacpp:requests_processing 2');

test.each([
	['sglang-router', '--policy cache_aware'],
	['vllm-router', '--policy consistent_hash'],
])('%s, as recorded, is identified by its worker list, and the advice names its policy', async (name, policy) => {
	const routes = {
		'/v1/models': respondWithFixture(`${name}/models`),
		'/workers': respondWithFixture(`${name}/workers`),
	};
	expect((await probeMockServer({routes})).engine_name).toContain(name);
	expect((await getEngineAdvice({routes})).keepTogether).toContain(policy);
	expect((await probeMockServer({routes: {'/v1/models': routes['/v1/models']}})).engine_name).not.toContain('router');
});

describe("llama.cpp's router mode", () => {
	test('a watch selects the loaded model, and the recorded command line gives the shared KV cache capacity', async () => {
		const routes = {
			'/v1/models': respondWithFixture('llama.cpp/router-models'),
			'/props': respondWithProps(8, 32_768),
			'/metrics': llamaMetrics,
		};
		const detected = await probeMockServer({routes});
		expect(detected).toMatchObject({model: 'other', slots: 8, pool_tokens: 65_536, sample: {running: 2}});
		const requestedUrls = new Set(detected.urls.filter(url => url !== '/v1/models'));
		expect(requestedUrls).toEqual(new Set(['/props', '/metrics'].map(path => `${path}?model=other&autoload=false`)));
	});

	test.each([
		[['--parallel', '2'], 2, 32_768],
		[['--parallel', '2', '--kv-unified'], 2, null],
		[[], 4, null],
		[['--ctx-size', '16300'], 4, 16_384],
		[['--ctx-size', '900000', '--parallel', '4'], 4, 65_536],
	])('with %j and %i slots of 16K, the KV cache capacity is %s', async (args, slots, kvCacheTokens) => {
		const entry = {owned_by: 'llamacpp', status: {value: 'loaded', args}};
		expect((await probeMockServer({entry, routes: {'/props': respondWithProps(slots, 16_384)}})).pool_tokens).toBe(
			kvCacheTokens,
		);
	});

	test("a run loads its model with a request, and keeps the address's own query", async () => {
		const status = {value: 'unloaded'};
		const interceptRequest = call => {
			if (call.body) status.value = 'loaded';
			return call.path === '/metrics' && status.value !== 'loaded' && call.json(400, {});
		};
		const mock = await startTestServer({
			model: 'a/b',
			entry: {owned_by: 'llamacpp', status},
			before: interceptRequest,
			routes: {'/metrics': llamaMetrics},
		});
		const {result} = await runLoop(`${mock.url}?team=x`, {step: oneTurn});
		expect(result.server.metrics).toBe(true);
		const scrapeUrls = mock.calls.filter(call => call.path === '/metrics').map(call => call.request.url);
		expect(new Set(scrapeUrls)).toEqual(new Set(['/metrics?model=a%2Fb&autoload=false&team=x']));
	});
});

describe('llama-swap, as recorded', () => {
	const routes = {
		'/v1/models': respondWithFixture('llama-swap/models'),
		'/running': respondWithFixture('llama-swap/running'),
		'/upstream/coder/v1/models': respondWithFixture('llama.cpp/models'),
		'/upstream/coder/props': respondWithProps(12, 4096),
		'/upstream/coder/metrics': llamaMetrics,
	};

	test('the engine is read under /upstream, also by an alias', async () => {
		expect(await probeMockServer({routes}, ['--model', 'agent'])).toMatchObject({
			...{engine: 'llama.cpp', engine_name: 'llama-swap + llama.cpp', model: 'coder'},
			...{window: 4096, slots: 12, pool_tokens: 49_152, sample: {running: 2}},
		});
		expect((await getEngineAdvice({routes})).growSlots).toMatch(/concurrencyLimit.*--parallel/);
	});

	test('a watch does not swap a model in', async () => {
		const detected = await probeMockServer({routes}, ['--model', 'org/other']);
		expect(detected.engine).toBe('llama-swap');
		expect(detected.paths.filter(path => path.startsWith('/upstream'))).toEqual([]);
		expect(detected.stdout).toContain('not loaded');
	});

	test('a scrape does not reload a model that has been swapped out', async () => {
		let handleRunning = routes['/running'];
		const {http} = (await identifyMockServer({routes: {...routes, '/running': call => handleRunning(call)}})).listing;
		const scrapeMetrics = () => http.get(`${http.address.root}/metrics`);
		expect((await scrapeMetrics()).ok).toBe(true);
		handleRunning = respondWithJson({running: [{model: 'org/other', state: 'ready'}]});
		expect(await scrapeMetrics()).toMatchObject({status: null, error: 'the model is not loaded'});
	});

	test('it is identified again through its wrapped HTTP client', async () => {
		const {listing} = await identifyMockServer({routes});
		expect((await identifyServer(listing.http, 'coder')).engine.name).toBe('llama-swap + llama.cpp');
	});

	test("a 429 is retried if turnscope's own scrape held the slot, and is otherwise attributed to llama-swap", async () => {
		const respondWith429 = call => call.json(429, {src: 'llama-swap', error: {message: 'Too many requests'}});
		let pendingScrape = null;
		let isFull = false;
		const handleChat = call => {
			if (!pendingScrape && !isFull) return call.stream();
			respondWith429(call);
			if (pendingScrape) llamaMetrics(pendingScrape);
			pendingScrape = null;
		};
		const scrapeDeferred = {};
		const scrapeStarted = new Promise(resolve => {
			scrapeDeferred.resolve = resolve;
		});
		const handleMetrics = call => {
			pendingScrape = call;
			scrapeDeferred.resolve();
		};
		const {http} = (
			await identifyMockServer({chat: handleChat, routes: {...routes, '/upstream/coder/metrics': handleMetrics}})
		).listing;
		const body = JSON.stringify({messages: [], max_tokens: 2, stream: true});
		const sendRequest = () => requestCompletion(http, '/v1/chat/completions', body, {stream: true});
		http.get(`${http.address.root}/metrics`);
		await scrapeStarted;
		expect(await sendRequest()).toMatchObject({outcome: 'ok', status: 200});
		isFull = true;
		expect(await sendRequest()).toMatchObject({status: 429, error: expect.stringContaining('(from llama-swap)')});
	});
});

describe('a name that the server does not list', () => {
	const acceptModelNames = (names, rejectionStatus = 404) => ({
		model: 'coder-30b',
		entry: {owned_by: 'vllm'},
		before: call =>
			Boolean(call.body?.messages) && !names.includes(call.body.model) && call.json(rejectionStatus, {error: 'No.'}),
	});
	const runWithModel = async (settings, model) => {
		const mock = await startTestServer(settings);
		return {...(await runLoop(mock, {step: oneTurn, args: ['--model', model]})), mock};
	};

	test('is tried, and measured under that name', async () => {
		const {status, result, mock} = await runWithModel(acceptModelNames(['coder-30b', 'agent']), 'agent');
		expect([status, result.server.model, result.server.engine]).toEqual([0, 'agent', 'vllm']);
		expect(mock.measured.map(call => call.body.model)).toEqual(['agent']);
	});

	test.each([
		['refuses it with 404', acceptModelNames(['coder-30b'])],
		['refuses it with 400', acceptModelNames(['coder-30b'], 400)],
		['refuses it with 500', acceptModelNames(['coder-30b'], 500)],
		['answers to any name', {model: 'coder-30b'}],
	])('is a typo where the server %s', async (_, settings) => {
		const {status, stderr, result} = await runWithModel(settings, 'coder-3b');
		expect([status, result]).toEqual([2, null]);
		expect(stderr).toContain('Did you mean coder-30b?');
	});

	test('is not reported as a typo when the server is busy', async () => {
		expect(await runWithModel(acceptModelNames([], 429), 'agent')).toMatchObject({
			status: 3,
			stderr: expect.stringMatching(/not ready.*429/),
		});
	});
});
