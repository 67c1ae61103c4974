import {describe, expect, test} from 'vitest';
import {parseAddress} from '../../source/api/http/address.ts';
import {formatSummaryReport} from '../../source/report/summary.ts';
import {resolveReplicaEndpoints} from '../../source/server/replicas/members.ts';
import {runCli} from '../helpers/cli.js';
import {getEngineAdvice, respondWithJson, respondWithText} from '../helpers/engines.js';
import {getFindingCodes, runLoop, startTestServer} from '../helpers/loop.js';
import {getTestClock} from '../helpers/virtual-clock.js';
import {buildMetricsPage, startServerWithMetrics} from '../helpers/workers.js';

const scheduleChange = (seconds, change) => getTestClock().scheduleTimeout(seconds, change);

/** Starts a mock vLLM worker whose `state` a test can mutate. */
async function startWorker(stateOverrides = {}, settings = {}) {
	const state = {requests: 100, start: 1, ...stateOverrides};
	const interceptRequest = call => state.isDead && Boolean(call.request.socket.destroy());
	const server = await startServerWithMetrics(call => call.text(200, buildMetricsPage(state)), {
		before: interceptRequest,
		...settings,
	});
	return Object.assign(server, {state});
}

const startRouter = (workers, settings) =>
	startTestServer({
		entry: {owned_by: 'local'},
		routes: {
			'/workers': call =>
				call.json(200, {workers: workers.map(({url, listed: listingFields}) => ({url, ...listingFields}))}),
		},
		...settings,
	});

const runWatchCommand = (server, seconds, args = []) =>
	runCli(['watch', '--url', server.url, '--duration', `${seconds}`, '--json', ...args]);
const runWatch = async (...watchArguments) => JSON.parse((await runWatchCommand(...watchArguments)).stdout);
const buildMetricsFlags = workers => workers.flatMap(({url}) => ['--metrics-url', url]);
const findReplicaRow = (rows, {url}) => rows.find(row => row.url === url);
const findByCode = (result, code) => result.findings.find(finding => finding.code === code);

test('repeated --metrics-url gives the total capacity and traffic, and a row for each replica', async () => {
	const smallWorker = await startWorker({pool: 1000}, {entry: {owned_by: 'vllm', max_model_len: 900}});
	const largeWorker = await startWorker({pool: 3000, requests: 9000}, {entry: {owned_by: 'vllm', max_model_len: 2000}});
	scheduleChange(1.5, () => {
		smallWorker.state.requests += 3;
		largeWorker.state.requests += 5;
	});
	const duplicateAddress = {url: `localhost:${smallWorker.port}/metrics`};
	const result = await runWatch(
		await startTestServer(),
		3,
		buildMetricsFlags([duplicateAddress, smallWorker, largeWorker]),
	);
	expect(result.server).toMatchObject({pool_tokens: 4000, window: 900, metrics: true});
	expect(result.watch).toMatchObject({requests: 8, prompt_tokens: 8000, prefix_cache_hit_rate: 0.5});
	expect(result.routing.replicas).toMatchObject([{requests: 3, hit_rate: 0.5}, {requests: 5}]);
	expect(getFindingCodes(result)).toEqual([]);
	expect(formatSummaryReport(result, {columns: 80, color: false})).toMatch(
		new RegExp(`:${largeWorker.port} +up .* 5 +50%`),
	);
});

test.each([
	['restarts', {start: 2, requests: 40}, {restarts: 1, outages: 0}],
	['is away and comes back', {isDead: true}, {restarts: 0, outages: 1}],
])('a replica that %s adds no spurious traffic', async (_, change, expected) => {
	const workers = [await startWorker(), await startWorker()];
	const {state} = workers[0];
	scheduleChange(1.5, () => Object.assign(state, change));
	scheduleChange(4.5, () => Object.assign(state, {isDead: false}));
	scheduleChange(8.5, () => {
		for (const replica of workers) replica.state.requests++;
	});
	const result = await runWatch(await startRouter(workers), 10);
	expect(result.watch).toMatchObject({requests: 2, changes: [], unreachable_since_s: null});
	expect(result.telemetry.restarts_s).toEqual([]);
	expect(findReplicaRow(result.server.replicas, workers[0])).toMatchObject({status: 'up', ...expected});
	expect(getFindingCodes(result)).toEqual(['replica_down']);
});

test.each([
	[false, 'down', 4096, 'replica_down'],
	[true, 'unreachable', null, 'replica_unread'],
])(
	'an unresponsive worker with is_healthy %s is %s, and the KV cache capacity is %s',
	async (is_healthy, status, kvCacheTokens, code) => {
		const deadWorker = Object.assign(await startWorker({isDead: true}), {listed: {is_healthy}});
		const result = await runWatch(await startRouter([deadWorker, await startWorker()]), 0.1);
		expect(findReplicaRow(result.server.replicas, deadWorker).status).toBe(status);
		expect(result.server.pool_tokens).toBe(kvCacheTokens);
		expect(getFindingCodes(result)).toEqual([code]);
	},
);

test('a model list request that the router sent to a dead worker is retried', async () => {
	let requestCount = 0;
	const interceptRequest = call => call.path === '/v1/models' && requestCount++ === 0 && call.json(500, {});
	expect(
		(await runWatch(await startRouter([await startWorker()], {before: interceptRequest}), 0.1)).server.pool_tokens,
	).toBe(4096);
});

test("a worker that joins adds its capacity but not its earlier counters, and workers never get the router's key", async () => {
	const lateWorker = await startWorker({requests: 5000});
	const workers = [await startWorker(), await startWorker()];
	scheduleChange(1, () => workers.push(lateWorker));
	const result = await runWatch(await startRouter(workers), 13, ['--api-key', 'sk-of-the-router']);
	expect(result.server.pool_tokens).toBe(3 * 4096);
	expect(result.watch).toMatchObject({requests: 0, changes: []});
	expect(workers.flatMap(({calls}) => calls.flatMap(call => call.headers.authorization ?? []))).toEqual([]);
});

test('a worker that requires a key is still scraped, and a server of another model is not', async () => {
	const authenticatedWorker = await startWorker({}, {routes: {'/v1/models': call => call.json(401, {})}});
	const otherModelWorker = await startWorker({}, {model: 'other'});
	const {server} = await runWatch(await startRouter([authenticatedWorker, otherModelWorker]), 0.1);
	expect(findReplicaRow(server.replicas, authenticatedWorker)).toMatchObject({status: 'up', pool_tokens: 4096});
	expect(findReplicaRow(server.replicas, otherModelWorker)).toMatchObject({status: 'unreachable', pool_tokens: null});
});

test('counters that omit a replica give a run no hit rate, and no other traffic', async () => {
	const workerWithMetrics = await startWorker();
	const workerWithoutMetrics = await startTestServer({entry: {owned_by: 'sglang'}});
	const handleRequest = call => {
		if (call.index % 2 === 1) workerWithMetrics.state.requests++;
		return call.stream();
	};
	const {result} = await runLoop(await startRouter([workerWithMetrics, workerWithoutMetrics], {reply: handleRequest}), {
		step: {first_turn_tokens: 800},
	});
	expect(result.levels[0]).toMatchObject({requests_ok: 3, hit_rate: null, other_traffic: false});
	expect(findByCode(result, 'replica_unread').advice).toBe('Start SGLang with --enable-metrics.');
});

describe("a router's list", () => {
	const resolveMemberAddresses = (router, urls) => {
		const createClient = address => ({address});
		const workers = urls.map(url => ({url, model: 'm', isDown: false}));
		const replicaMembers = resolveReplicaEndpoints(
			{address: parseAddress(router, '')},
			'm',
			{explicitClients: [], getWorkerClient: createClient},
			workers,
		).members;
		return replicaMembers.map(({http}) => http?.address ?? null);
	};

	test("is followed only on the router's host, to which its loopback addresses refer", () => {
		const addresses = resolveMemberAddresses('box.test:80', [
			'http://127.0.0.1:81',
			'http://a:b@box.test:82/v1?c=d',
			'http://far.test:83',
		]);
		expect(addresses).toMatchObject([
			{origin: 'http://box.test:81'},
			{origin: 'http://box.test:82', credentials: null, query: ''},
			null,
		]);
	});

	test('gives the flags to add for workers on other hosts, and no KV cache capacity', async () => {
		const remoteWorkers = [
			{url: 'http://a.invalid:1@0'},
			{url: 'http://a.invalid:1@1'},
			{url: 'http://b.invalid:2/$(x)'},
		];
		const result = await runWatch(await startRouter([await startWorker(), ...remoteWorkers]), 0.1);
		expect(result.server.pool_tokens).toBeNull();
		expect(findByCode(result, 'replica_unread').advice).toBe(
			"Add --metrics-url a.invalid:1 --metrics-url 'b.invalid:2/$(x)'",
		);
	});

	test('is overridden by addresses that may be tunnels to its workers, with a finding if they are too few', async () => {
		const router = await startRouter(['a', 'b'].map(host => ({url: `http://${host}.invalid`})));
		const workers = [await startWorker(), await startWorker()];
		expect((await runWatch(router, 0.1, buildMetricsFlags(workers))).server.pool_tokens).toBe(8192);
		const partialResult = await runWatch(router, 0.1, buildMetricsFlags(workers.slice(1)));
		expect([partialResult.server.pool_tokens, getFindingCodes(partialResult)]).toEqual([null, ['replica_unread']]);
	});

	test('of prefill and decode workers holds no replicas', async () => {
		const workers = ['prefill', 'decode'].map(worker_type => ({
			url: `http://${worker_type}.invalid`,
			listed: {worker_type},
		}));
		expect((await runWatch(await startRouter(workers), 0.1)).server.replicas).toEqual([]);
	});
});

test("LiteLLM's deployments are its replicas, and its advice names session_affinity", async () => {
	const workers = [await startWorker(), await startWorker()];
	const data = workers.map(({url}) => ({
		model_name: 'coder',
		litellm_params: {model: 'hosted_vllm/mock', api_base: `${url}/v1`},
	}));
	const routes = {'/health/liveliness': respondWithText('"I\'m alive!"'), '/model/info': respondWithJson({data})};
	const settings = {model: 'coder', entry: {owned_by: 'openai'}, routes};
	const {server} = await runWatch(await startTestServer(settings), 0.1);
	expect(server).toMatchObject({engine_name: 'LiteLLM', pool_tokens: 8192});
	expect((await getEngineAdvice(settings)).keepTogether).toContain('session_affinity');
});

test('addresses that all lack metrics are rejected, as is a list in one flag', async () => {
	const server = await startTestServer();
	const noMetricsOutcome = await runWatchCommand(
		server,
		0.1,
		buildMetricsFlags([await startTestServer(), await startTestServer()]),
	);
	expect(noMetricsOutcome.stderr).toMatch(/No engine's metrics at .* or .*Check --metrics-url/s);
	const commaListOutcome = await runWatchCommand(server, 0.1, [
		'--metrics-url',
		`${server.url}/metrics,${server.url}/metrics`,
	]);
	expect(commaListOutcome.stderr).toContain('Repeat the flag');
});

test('a model that is unloaded during a watch is idle, and the server is not reported as unreachable', async () => {
	const status = {value: 'loaded'};
	const handleMetrics = call =>
		status.value === 'loaded' ? respondWithText('llamacpp:requests_processing 2')(call) : call.json(400, {});
	const server = await startTestServer({entry: {owned_by: 'llamacpp', status}, routes: {'/metrics': handleMetrics}});
	scheduleChange(1.5, () => Object.assign(status, {value: 'unloaded'}));
	const result = await runWatch(server, 8);
	expect(result.watch.unreachable_since_s).toBeNull();
	expect(result.telemetry.server.at(-1).running).toBe(0);
	expect(getFindingCodes(result)).toContain('model_unloaded');
});
