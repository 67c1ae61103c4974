import {writeFileSync} from 'node:fs';
import {join} from 'node:path';
import * as fc from 'fast-check';
import {describe, expect, test} from 'vitest';
import {formatTokens} from '../../source/base/format.ts';
import {computeMedian} from '../../source/base/statistics.ts';
import {buildDeveloperRequirementClaims} from '../../source/steps/team/claims.ts';
import {teamKind} from '../../source/steps/team/kind.ts';
import {selectNextLevel} from '../../source/steps/team/next-level.ts';
import {createTempDirectory, runCli} from '../helpers/cli.js';
import {getFindingCodes, startTestServer} from '../helpers/loop.js';
import {sleepMilliseconds} from '../helpers/mock-server.js';
import {startReferenceServer} from '../helpers/reference-server.js';
import {startTestSimulator} from '../helpers/simulator.js';
import {interruptStep, runStep} from '../helpers/step.js';
import {getTestClock} from '../helpers/virtual-clock.js';
import {createSavedSnapshot, renderText} from '../ui/screen.jsx';

/** One tenth of the default sizes and one fiftieth of the default pauses, with short responses. */
const smallTeamStep = {
	kind: 'team',
	as: 'pi',
	context_tokens: [2400, 6000],
	growth_tokens: 150,
	output_tokens: 4,
	tool_s: 0.02,
	think_s: 0.6,
	slo: {ttft_s: 0.1, decode_tok_s: 20},
};
const fastServerSettings = {
	speed: 1,
	prefill_tok_s: 200_000,
	decode_tok_s: 100,
	batch_slowdown: 0,
	pool_tokens: 1e6,
	log_entries: 0,
};

async function runTeam(server, step, options) {
	const outcome = await runStep(server, {...smallTeamStep, ...step}, {args: ['--json'], ...options});
	return {...outcome, team: outcome.result?.teams[0]};
}

const findByCode = (result, code) => result.findings.find(finding => finding.code === code);

test('the search finds a KV cache capacity that the server does not report, and confirms its result on both sides', async () => {
	const server = await startTestSimulator({
		...fastServerSettings,
		prefill_tok_s: 20_000,
		pool_tokens: 18_000,
		metrics: false,
	});
	const {team, result, status} = await runTeam(server, {tool_s: 0.1, think_s: 3, duration_s: 8, max_developers: 10});
	// In addition to the 1,600 shared tokens, six contexts of mean length fill the KV cache.
	expect(team.developers).toBeGreaterThanOrEqual(3);
	expect(team.developers).toBeLessThanOrEqual(5);
	expect(team.calibration.pool_tokens).toBeGreaterThan(18_000 - 4200);
	expect(team.calibration.pool_tokens).toBeLessThan(18_000 + 4200);
	const meetsSloAt = developerCount => team.levels.find(level => level.developers === developerCount).meets_slo;
	expect([meetsSloAt(team.developers), meetsSloAt(team.developers + 1)]).toEqual([true, false]);
	expect(team.developers_range[0]).toBeLessThanOrEqual(team.developers);
	expect(team.developers_range[1]).toBeGreaterThanOrEqual(team.developers);
	const [stricterSlo, looserSlo] = team.predicted.other_slos;
	expect(stricterSlo.developers).toBeLessThanOrEqual(team.developers);
	expect(looserSlo.developers).toBeGreaterThanOrEqual(team.developers);
	expect(team.limit).toBe('kv_pool');
	expect(result.verdict).toContain(`${team.developers} developers get their TTFT within 0.1 s`);
	expect(status).toBe(0);
});

test('the expected duration is printed once, and again when the search needs more levels than planned', async () => {
	// The performance model cannot predict a server that rejects requests at random.
	const server = await startTestSimulator({...fastServerSettings, fault_rate: 0.15, faults: ['429']});
	const step = {...smallTeamStep, duration_s: 2, max_developers: 6};
	const {stdout, stderr, result} = await runStep(server, step, {args: ['--plain']});
	const output = (stdout + stderr).replace(/\s+/g, ' ');
	expect(result.teams[0].levels.length).toBeGreaterThan(2);
	expect(output.match(/If that holds, this step should take about/g)).toHaveLength(1);
	expect(output).toContain('More counts are needed, so this step should take about');
});

test('a team that meets the SLO despite cache misses does not make the search overshoot', async () => {
	const server = await startTestSimulator({...fastServerSettings, prefill_tok_s: 80_000, pool_tokens: 7000});
	const {team} = await runTeam(server, {
		tool_s: 0.1,
		think_s: 3,
		duration_s: 2,
		max_developers: 64,
		slo: {ttft_s: 0.3},
	});
	const passingLevel = team.levels.find(level => level.meets_slo);
	expect(passingLevel.hit_rate).toBeLessThan(passingLevel.expected_hit_rate * 0.9);
	expect(Math.max(...team.levels.map(level => level.developers))).toBeLessThan(team.developers * 2);
});

test.each([
	['kv_pool', {prefill_tok_s: 20_000, pool_tokens: 18_000}],
	['prefill', {prefill_tok_s: 6000, decode_tok_s: 1000}],
	['decode', {decode_tok_s: 40, batch_slowdown: 0.5}],
	['slots', {decode_tok_s: 30, slots: 2}],
])('a team that is too large for its server is limited by %s', async (limit, settings) => {
	const slo = limit === 'decode' ? {ttft_s: 2, decode_tok_s: 20} : smallTeamStep.slo;
	const {team, result} = await runTeam(await startTestSimulator({...fastServerSettings, ...settings}), {
		developers: 8,
		duration_s: 3,
		slo,
	});
	expect(team).toMatchObject({developers: null, limit, levels: [{developers: 8, meets_slo: false, limit}]});
	expect(result.verdict).toContain('Fewer than 8 developers');
});

test('a steady state has contexts of every age, skewed sizes, compactions, and no measured cache warm-up', async () => {
	const {team, result} = await runTeam(await startTestSimulator(fastServerSettings), {developers: 6, duration_s: 5});
	const successfulRequests = result.requests.filter(request => request.outcome === 'ok');
	const firstTurnRequests = successfulRequests.filter(call => call.turn === 1);
	expect(
		Math.max(...firstTurnRequests.map(call => call.prompt_tokens)) -
			Math.min(...firstTurnRequests.map(call => call.prompt_tokens)),
	).toBeGreaterThan(2000);
	expect(firstTurnRequests.every(call => call.cached_tokens > 1500)).toBe(true);
	expect(Math.max(...successfulRequests.map(call => call.prompt_tokens))).toBeLessThan(6050);
	const growths = successfulRequests.map(call => call.prompt_tokens - call.cached_tokens);
	expect(computeMedian(growths)).toBeGreaterThan(120);
	expect(computeMedian(growths)).toBeLessThan(220);
	expect(Math.max(...growths)).toBeGreaterThan(800);
	expect(successfulRequests.filter(call => call.turn > 1 && call.prompt_tokens < 2420).length).toBeGreaterThan(2);
	expect(team.levels[0].hit_rate).toBeCloseTo(team.levels[0].expected_hit_rate, 2);
	expect(team).toMatchObject({developers: 6, limit: null});
	expect(result.verdict).toContain('At least 6 developers');
	expect(getFindingCodes(result)).toEqual([]);
});

test('sessions shrink to fit the context length, and a long stall is reported with its fix', async () => {
	const server = await startTestSimulator({
		...fastServerSettings,
		window: 8192,
		prefill_tok_s: 3000,
		prefill_chunk_tokens: 8192,
	});
	const {team, result} = await runTeam(server, {context_tokens: [5000, 16_000], developers: 1, duration_s: 2});
	expect(team.workload.context_tokens[1]).toBeLessThan(8192);
	expect(result.levels[0].requests_over_window).toBe(0);
	expect(findByCode(result, 'sessions_shrunk').message).toContain('8.2K context');
	const {prompt_tokens, stall_s} = team.calibration.stall;
	expect(stall_s).toBeCloseTo((prompt_tokens - team.workload.shared_tokens) / 3000, 1);
	expect(findByCode(result, 'stalls').advice).toContain('prefill');
});

test.each([7, 10])('a template is found to rewrite at a user turn only where it does, with seed %i', async seed => {
	async function detectRewrite(settings) {
		const server = await startTestSimulator({...fastServerSettings, ...settings});
		const {team} = await runTeam(server, {developers: 1, duration_s: 0.5}, {args: ['--json', '--seed', `${seed}`]});
		return team.calibration.rewrites_at_user_turn;
	}
	expect([await detectRewrite({}), await detectRewrite({strip_reasoning: true})]).toEqual([false, true]);
});

test('round-robin routing is reported as the bottleneck', async () => {
	const server = await startReferenceServer({replicas: 2, pool: 14_000, prefill_tok_s: 20_000, token_s: 0.01});
	const {team, result} = await runTeam(server, {as: 'opencode', developers: 8, duration_s: 3});
	expect(team.limit).toBe('routing');
	expect(getFindingCodes(result)).toContain('routing');
});

test('the count predicted with session affinity is scaled down by the prediction error', async () => {
	const server = await startReferenceServer({
		replicas: 2,
		pool: 9000,
		reportedCapacityFactor: 20,
		prefill_tok_s: 20_000,
		token_s: 0.01,
	});
	const step = {as: 'opencode', think_s: 1, tool_s: 0.1, duration_s: 5, max_developers: 4, slo: {ttft_s: 0.25}};
	const {developers, predicted} = (await runTeam(server, step)).team;
	expect(predicted.developers).toBeGreaterThan(developers);
	expect(predicted.kept_together).toBe(Math.round((step.max_developers * developers) / predicted.developers));
});

test('misses behind a router that splits sessions only under load are not attributed to a large KV cache', async () => {
	const server = await startReferenceServer({replicas: 2, leastBusy: true, prefill_tok_s: 20_000, token_s: 0.01});
	const args = ['--json', ...[server, await startReferenceServer()].flatMap(({url}) => ['--metrics-url', url])];
	const {team, result} = await runTeam(server, {as: 'opencode', developers: 8, duration_s: 3}, {args});
	expect(getFindingCodes(result)).not.toContain('routing');
	expect(team.limit).toBe('routing');
});

test('behind a router with session affinity, streams are spread over replicas, and one overlaps the cold prefill', async () => {
	// Each session has its own replica, whose streams share decode time. A long prompt stalls them for 0.5 s.
	const replicas = new Map();
	async function handleChat(call) {
		const session = call.headers['x-session-id'];
		const replica = replicas.get(session) ?? {streams: 0, prefill: null};
		replicas.set(session, replica);
		if (call.promptTokens > 2000) replica.prefill = sleepMilliseconds(500);
		replica.streams++;
		for (let sentTokens = 0; sentTokens < call.maxTokens; sentTokens++) {
			await replica.prefill;
			await sleepMilliseconds(10 * replica.streams);
			call.token();
		}
		replica.streams--;
		call.finish();
	}
	const server = await startTestServer({cache: true, chat: handleChat, reply: handleChat});
	const {team} = await runTeam(server, {as: 'opencode', developers: 4, duration_s: 1});
	const {decode, stall} = team.calibration;
	expect(decode.find(batch => batch.streams === 4).tok_s).toBeCloseTo(100, -1);
	expect(stall.stall_s).toBeCloseTo(0.5, 1);
});

test('responses that hang after their first token violate the SLO', async () => {
	let responseCount = 0;
	const server = await startTestServer({
		cache: true,
		reply: call => (call.body.tools && ++responseCount > 30 ? call.token() : call.stream()),
	});
	const {team} = await runTeam(server, {
		as: 'opencode',
		output_tokens: 20,
		developers: 3,
		duration_s: 60,
		slo: {ttft_s: 1, decode_tok_s: 20},
	});
	expect(team.levels[0].calls).toBeGreaterThan(20);
	expect(team.levels[0].meets_slo).toBe(false);
});

test('a server that rejects the agent gives no count, and fails', async () => {
	const server = await startTestSimulator({...fastServerSettings, second_system: 'refuse'});
	const {team, result, status} = await runTeam(server, {as: 'codex'});
	expect(team).toMatchObject({developers: null, levels: []});
	expect(result.verdict).toContain("rejects Codex's requests");
	expect(status).toBe(1);
});

describe('claims', () => {
	const overloadedSettings = {...fastServerSettings, prefill_tok_s: 20_000, pool_tokens: 12_000};
	const findClaim = (result, id) => result.claims.find(claim => claim.id === id);

	test.each([
		[8, null, 0, undefined],
		[8, 8, 1, 'fail'],
		[1, 1, 0, 'pass'],
		[1, 2, 1, 'unknown'],
	])(
		'%i developers with a requirement of %s exit with %i',
		async (developers, requiredCount, expectedStatus, claimStatus) => {
			const args = ['--json', ...(requiredCount ? ['--require', `developers=${requiredCount}`] : [])];
			const step = {developers, duration_s: 3, slo: {ttft_s: developers === 1 ? 1 : 0.1}};
			const {result, status} = await runTeam(await startTestSimulator(overloadedSettings), step, {args});
			expect(status).toBe(expectedStatus);
			expect(findClaim(result, 'requirement')?.status).toBe(claimStatus);
			expect(findClaim(result, 'slo').status).toBe(developers === 1 ? 'pass' : 'warning');
		},
	);

	test('--require developers is rejected for a scenario without a team step', async () => {
		const {status, stderr} = await runCli(['run', 'agents', '--require', 'developers=2']);
		expect([status, stderr]).toEqual([2, expect.stringContaining('needs a team step')]);
	});

	test('stalls under load are counted although the probe saw none', async () => {
		const server = await startReferenceServer({stallEvery: 5, prefill_tok_s: 20_000, token_s: 0.01});
		const step = {as: 'opencode', output_tokens: 12, developers: 3, duration_s: 10, slo: {stall_s: 3}};
		const {result, team} = await runTeam(server, step);
		expect(team.calibration.stall?.stall_s ?? 0).toBeLessThan(1);
		expect(findByCode(result, 'stalls').message).toMatch(/^\d+ of \d+ responses stalled for over 1 s under load/);
		expect(findClaim(result, 'latency').status).toBe('warning');
	});

	test('a slowdown after the calibration, and short responses, qualify the count', async () => {
		const step = {developers: 2, duration_s: 6, output_tokens: 25, slo: {ttft_s: 1}};
		const {result} = await runTeam(await startTestSimulator(fastServerSettings), step);
		const evaluateTeam = editRequest => {
			const edited = {...result, requests: result.requests.map(request => ({...request, ...editRequest(request)}))};
			edited.findings = teamKind
				.detectFindings({result: edited, advice: {}})
				.map(({at, ...finding}) => ({...finding, step: at.step}));
			return [...teamKind.buildClaims(edited), ...buildDeveloperRequirementClaims(edited, 2)];
		};
		expect(evaluateTeam(() => ({})).map(claim => `${claim.id} ${claim.status}`)).toEqual([
			'capacity pass',
			'slo pass',
			'cache pass',
			'measurement pass',
			'requirement pass',
		]);
		expect(evaluateTeam(() => ({decode_tok_s: 10}))).toMatchObject([
			{status: 'warning', detail: expect.stringContaining("but the server's speed changed")},
			{id: 'slo'},
			{id: 'cache'},
			{status: 'warning', detail: expect.stringMatching(/^Decoding slowed from .* to 10/)},
			{status: 'unknown'},
		]);
		const uncachedClaims = evaluateTeam(request => (request.turn === 2 ? {cached_tokens: 0} : {}));
		expect(uncachedClaims.find(claim => claim.id === 'cache').status).toBe('warning');
		const [capacityClaim] = evaluateTeam(request => ({output_tokens: request.target_output_tokens * 0.12}));
		expect(capacityClaim.detail).toContain('but responses had only 12% of their requested length');
	});

	test('the calibration waits for Retry-After, and names a rate limit that persists', async () => {
		const rejectionTimes_s = [];
		const server = await startTestServer({
			cache: true,
			reply(call) {
				if (!JSON.stringify(call.body.messages).includes('Describe each planet')) return call.stream();
				rejectionTimes_s.push(getTestClock().now());
				return call.response.writeHead(429, {'retry-after': '2'}).end('{"error":{"message":"slow down"}}');
			},
		});
		const {result, status} = await runTeam(server, {as: 'opencode', developers: 2, duration_s: 2});
		expect([status, result.verdict]).toEqual([1, expect.stringContaining('429')]);
		expect(rejectionTimes_s).toHaveLength(3);
		expect(rejectionTimes_s[2] - rejectionTimes_s[0]).toBeGreaterThanOrEqual(4);
	});

	test('a prefill rate states the range of its mean', async () => {
		const {result, team} = await runTeam(await startTestSimulator(fastServerSettings), {developers: 1, duration_s: 1});
		const {from_tokens, context_tokens} = team.calibration.prefill.at(-1);
		expect(from_tokens).toBeGreaterThan(2400);
		expect(
			teamKind
				.buildSections(result)[0]
				.tables[1].rows.flat()
				.map(cell => cell.text ?? cell)
				.join(),
		).toContain(`from ${formatTokens(from_tokens)} to ${formatTokens(context_tokens)}`);
	});
});

test('a search that is stopped gives the best answer so far', async () => {
	const step = {...smallTeamStep, developers: [2, 3], duration_s: 2};
	const result = await interruptStep(await startTestSimulator(fastServerSettings), step, {
		signal: 'SIGINT',
		type: 'level',
		records: 2,
	});
	expect(result.teams[0]).toMatchObject({
		developers: 2,
		finished: false,
		levels: [{meets_slo: true}, {meets_slo: null}],
	});
	expect(result.verdict).toContain('At least 2 developers');
	expect(await renderText(createSavedSnapshot(result))).toMatch(/✔ 2 developers +\S 3 developers/);
});

test('a count that was measured to violate a stricter SLO is not predicted for it', async () => {
	// One turn in five stalls for 2 s, which the performance model does not account for.
	const server = await startReferenceServer({stallEvery: 5, prefill_tok_s: 20_000, token_s: 0.01});
	const step = {as: 'opencode', output_tokens: 12, max_developers: 3, duration_s: 10, slo: {stall_s: 3}};
	const {team} = await runTeam(server, step);
	expect(team.developers).toBe(3);
	expect(team.predicted.other_slos.map(otherSlo => otherSlo.developers)).toEqual([2, 3]);
});

test('the hit rate is cited as evidence of a full KV cache only if it is below the expected rate', async () => {
	const server = await startTestSimulator({...fastServerSettings, prefill_tok_s: 20_000, pool_tokens: 12_000});
	const {result, team} = await runTeam(server, {developers: 8, duration_s: 3});
	const renderScreenText = async () => (await renderText(createSavedSnapshot(result))).replace(/\s+/g, ' ');
	expect(await renderScreenText()).toMatch(/cache hits are \d+% where \d+% are possible/);
	team.levels[0].hit_rate = team.levels[0].expected_hit_rate;
	expect(await renderScreenText()).toContain('the conversations fill the KV cache');
});

test('compare, show and export support a team result', async () => {
	const cwd = createTempDirectory();
	const step = {developers: [2, 8], duration_s: 2, slo: {ttft_s: 0.2}};
	for (const [name, slots] of [
		['wide.json', 64],
		['narrow.json', 2],
	]) {
		const {result} = await runTeam(await startTestSimulator({...fastServerSettings, decode_tok_s: 30, slots}), step);
		writeFileSync(join(cwd, name), JSON.stringify(result));
	}
	const comparison = JSON.parse((await runCli(['compare', 'wide.json', 'narrow.json', '--json'], {cwd})).stdout);
	expect(comparison.rows).toContainEqual(expect.objectContaining({metric: 'developers', before: 8, after: 2}));
	expect(comparison.verdict).toBe('worse');
	for (const command of [
		'show narrow.json --plain',
		'export narrow.json --format md',
		'export narrow.json --format html',
	])
		expect((await runCli(command.split(' '), {cwd})).stdout).toContain('The number of slots is the limit.');
	expect((await runCli(['export', 'narrow.json', '--format', 'csv'], {cwd})).stdout).toContain('meets_slo');
});

describe('from', () => {
	const sizes = [2500, 2900, 3600, 3800];

	function buildTranscript() {
		const formatTimestamp = seconds => new Date(Date.UTC(2026, 0, 5, 9, 0, 0, seconds * 1000)).toISOString();
		const lines = sizes.flatMap((input_tokens, index) => [
			{type: 'user', sessionId: 's', timestamp: formatTimestamp(index * 0.3), message: {content: 'x'}},
			{
				type: 'assistant',
				sessionId: 's',
				timestamp: formatTimestamp(index * 0.3 + 0.1),
				message: {id: `m${index}`, usage: {input_tokens, output_tokens: 7}},
			},
		]);
		return lines.map(line => JSON.stringify(line)).join('\n');
	}

	test.each(['mine.jsonl', 'mine.yaml'])('%s gives the sizes and pauses', async from => {
		const cwd = createTempDirectory();
		writeFileSync(join(cwd, 'mine.jsonl'), buildTranscript());
		await runCli(['import', 'mine.jsonl', '--out', 'mine.yaml'], {cwd});
		const step = {kind: 'team', as: 'pi', from, developers: 2, duration_s: 2};
		const {result} = await runStep(await startTestSimulator(fastServerSettings), step, {cwd});
		const successfulRequests = result.requests.filter(request => request.outcome === 'ok');
		const findNearestSize = call => sizes.find(size => Math.abs(size - call.prompt_tokens) < 30);
		expect(new Set(successfulRequests.map(findNearestSize))).toEqual(new Set(sizes));
		expect(new Set(successfulRequests.map(call => call.output_tokens))).toEqual(new Set([7]));
		expect(result.teams[0].workload).toMatchObject({from, tool_s: 0.2});
		expect(result.scenario.steps[0].trace).toHaveLength(4);
	});

	test('a file without requests is rejected, with the accepted formats', async () => {
		const cwd = createTempDirectory();
		writeFileSync(join(cwd, 'notes.txt'), 'hello\n');
		const {status, stderr} = await runCli(
			['run', 'team', '--set', 'from=notes.txt', '--url', (await startTestSimulator()).url],
			{cwd},
		);
		expect(status).toBe(2);
		expect(stderr).toContain("holds no client's requests");
	});
});

test('for any predictions, the search converges to within 10% or one developer of the true count', async () => {
	const countArbitrary = fc.integer({min: 0, max: 300});
	await fc.assert(
		fc.property(
			countArbitrary,
			fc.iterator(countArbitrary, {minLength: Number.POSITIVE_INFINITY}),
			(actualCapacity, predictions) => {
				const trials = [];
				for (const predicted of predictions) {
					const developers = selectNextLevel(trials, predicted, 256);
					if (developers === null) break;
					expect(trials.map(trial => trial.developers)).not.toContain(developers);
					expect(trials.length).toBeLessThan(24);
					trials.push({developers, meetsSlo: developers <= actualCapacity, predicted});
				}
				const bestCount = Math.max(0, ...trials.filter(trial => trial.meetsSlo).map(trial => trial.developers));
				expect(Math.min(actualCapacity, 256) - bestCount).toBeLessThanOrEqual(Math.floor(bestCount * 0.1));
			},
		),
		{seed: 1, numRuns: 300},
	);
});
