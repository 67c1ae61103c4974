import {readFileSync} from 'node:fs';
import {join} from 'node:path';
import {json as readJson} from 'node:stream/consumers';
import {expect, test} from 'vitest';
import {startCli} from '../helpers/cli.js';
import {getTestClock, waitUntil} from '../helpers/virtual-clock.js';
import {openRequest, sendRequest, startHttpServer} from './proxy-setup.js';

const sleepSeconds = seconds => new Promise(resolve => getTestClock().scheduleTimeout(seconds, resolve));
const formatEvent = data => `data: ${JSON.stringify(data)}\n\n`;
const generateWords = (count, seed) => Array.from({length: count}, (_, index) => `w${seed}x${index}`).join(' ');
const responseWords = 'The test reads each file and then checks that its fields are valid'.split(' ');

/** Starts a server with one token per word and an unbounded prefix cache. `settings` can change while it runs. */
async function startMockServer(overrides) {
	const settings = {base_s: 0.02, prefillRate: 2000, step_s: 0.03, mapUsage: usage => usage, ...overrides};
	const cachedPrompts = [];
	const server = await startHttpServer(async (request, response) => {
		while (settings.isFrozen) await sleepSeconds(0.5);
		if (request.url === '/v1/models') return response.end(JSON.stringify({data: [{id: 'm'}]}));
		if (request.url !== '/v1/chat/completions') return response.writeHead(404).end();
		const body = await readJson(request).catch(() => null);
		if (!body) return response.writeHead(400).end();
		if (settings.rejection) return response.writeHead(503).end(JSON.stringify({error: {message: settings.rejection}}));
		const words = body.messages.flatMap(({content}) => content.split(' '));
		const countShared = prompt => prompt.concat(null).findIndex((word, index) => word !== words[index]);
		const cached = Math.max(0, ...cachedPrompts.map(countShared));
		cachedPrompts.push(words);
		await sleepSeconds(settings.base_s + (words.length - cached) / settings.prefillRate);
		response.writeHead(200, {'content-type': 'text/event-stream'});
		for (const word of responseWords) {
			response.write(formatEvent({choices: [{delta: {content: ` ${word}`}}]}));
			await sleepSeconds(settings.step_s);
		}
		const usage = settings.mapUsage({
			prompt_tokens: words.length,
			completion_tokens: responseWords.length,
			prompt_tokens_details: {cached_tokens: cached},
		});
		response.end(`${formatEvent({choices: [{delta: {}, finish_reason: 'stop'}], usage})}data: [DONE]\n\n`);
	});
	return {...server, settings};
}

async function startTap(serverOverrides) {
	const {url: serverUrl, settings} = await startMockServer(serverOverrides);
	const cli = startCli(['tap', '--url', serverUrl, '--port', '0', '--plain', '--out', 'tap.json']);
	await waitUntil(() => cli.output.stdout.includes('\n'));
	const tap = {url: cli.output.stdout.split('\n')[0]};
	const history = [];
	function buildNextBody({systemPrefix = '', maxMessages = Infinity} = {}) {
		history.push({role: 'user', content: generateWords(300, history.length)});
		const messages = [
			{role: 'system', content: systemPrefix + generateWords(3000, 's')},
			...history.slice(-maxMessages),
		];
		history.push({role: 'assistant', content: responseWords.map(word => ` ${word}`).join('')});
		return JSON.stringify({model: 'm', stream: true, messages});
	}
	return {
		settings,
		output: cli.output,
		async sendTurns(count, getOptions = () => ({})) {
			for (let turn = 0; turn < count; turn++) await sendRequest(tap, {body: buildNextBody(getOptions(turn))});
		},
		sendBody: body => sendRequest(tap, {body}),
		openTurn: () =>
			openRequest(tap)
				.on('error', () => {})
				.end(buildNextBody()),
		async stop() {
			await sleepSeconds(1);
			cli.signal('SIGINT');
			await cli.done;
			const result = JSON.parse(readFileSync(join(cli.cwd, 'tap.json'), 'utf8'));
			const openClaims = result.claims.filter(({status}) => status !== 'pass');
			return {...result, openClaims, statuses: Object.fromEntries(openClaims.map(({id, status}) => [id, status]))};
		},
	};
}

test('every claim passes on a healthy server, and a prompt cancellation is no failure', async () => {
	const tap = await startTap({base_s: 2});
	await tap.sendTurns(5);
	const request = tap.openTurn();
	await sleepSeconds(1);
	request.destroy();
	const {claims, statuses, tap: totals} = await tap.stop();
	expect(statuses).toEqual({});
	expect(claims.map(({id}) => id)).toEqual(
		expect.arrayContaining(['cache', 'server', 'latency', 'requests', 'prompts', 'usage', 'outputs', 'measurement']),
	);
	expect(totals).toMatchObject({requests: 6, requests_aborted: 1, requests_failed: 0});
});

test('a burst of rejections is printed while the tap runs, with the limit that rejected them', async () => {
	const tap = await startTap();
	await tap.sendTurns(2);
	tap.settings.rejection = 'The request queue is full.';
	await tap.sendTurns(4);
	await waitUntil(() => /error: 4 of 6 requests failed.*SGLang's --max-queued-requests/.test(tap.output.stdout));
	expect((await tap.stop()).openClaims).toMatchObject([
		{id: 'requests', status: 'fail', observed: 4, total: 6, fix: "Raise SGLang's --max-queued-requests."},
	]);
});

test('a frozen server is named while it is frozen, and remains in the verdict', async () => {
	const tap = await startTap();
	await tap.sendTurns(3);
	tap.settings.isFrozen = true;
	const request = tap.openTurn();
	await sleepSeconds(30);
	expect(tap.output.stdout).toMatch(/error: 1 request in flight got no output since 0:0\d/);
	expect(tap.output.stdout).toMatch(/error: The server has not responded since 0:0\d/);
	request.destroy();
	await sleepSeconds(1);
	tap.settings.isFrozen = false;
	await sleepSeconds(10);
	const {statuses, requests, tap: totals} = await tap.stop();
	expect(statuses).toEqual({requests: 'fail', server: 'warning'});
	expect([requests.at(-1).outcome, totals.outages]).toEqual(['timeout', 1]);
});

test('an unparsable request that gets HTTP 400 is a failed request', async () => {
	const tap = await startTap();
	await tap.sendTurns(3);
	await tap.sendBody('{"model":');
	const {claims} = await tap.stop();
	expect(claims.find(({id}) => id === 'requests')).toMatchObject({status: 'fail', observed: 1, total: 4});
});

test('a lasting slowdown does not become the baseline', async () => {
	const tap = await startTap();
	await tap.sendTurns(4);
	tap.settings.step_s *= 10;
	await tap.sendTurns(12);
	expect((await tap.stop()).openClaims).toMatchObject([{id: 'latency', status: 'warning', observed: 12, total: 16}]);
});

test('the cache claim is unknown if most responses have no count of cached tokens', async () => {
	const tap = await startTap();
	await tap.sendTurns(2);
	tap.settings.mapUsage = ({prompt_tokens_details: _, ...usage}) => usage;
	await tap.sendTurns(8);
	expect((await tap.stop()).openClaims).toMatchObject([
		{id: 'cache', status: 'unknown', detail: 'Cache hits are unknown for 8 of 10 turns.'},
	]);
});

test('a constant count of zero cached tokens is no miss if TTFTs show hits', async () => {
	const tap = await startTap({mapUsage: usage => ({...usage, prompt_tokens_details: {cached_tokens: 0}})});
	await tap.sendTurns(6);
	const {statuses, tap: totals} = await tap.stop();
	expect([statuses, totals.causes, totals.hit_rate]).toEqual([{cache: 'unknown'}, [], null]);
});

test.each([
	['zero', {cached_tokens: 0}],
	['no', undefined],
])('a count that stops growing is truncation and no miss, with %s cached tokens', async (_, prompt_tokens_details) => {
	const tap = await startTap({mapUsage: usage => ({...usage, prompt_tokens: 3000, prompt_tokens_details})});
	await tap.sendTurns(5);
	const {openClaims, tap: totals} = await tap.stop();
	expect(openClaims).toMatchObject([
		{id: 'cache', status: 'unknown'},
		{id: 'prompts', status: 'fail', observed: 4, fix: expect.stringContaining('context length')},
	]);
	expect(totals.causes).toEqual([]);
});

test('lost time excludes the fixed latency', async () => {
	const tap = await startTap({base_s: 0.7, prefillRate: 100_000});
	await tap.sendTurns(8, turn => ({systemPrefix: turn < 5 ? '' : `12:0${turn} `}));
	const {tap: totals} = await tap.stop();
	expect(totals.misses).toBe(3);
	expect(totals.lost_s).toBeCloseTo(totals.lost_tokens / 100_000, 2);
});

test('a client that retains only its last messages edits one conversation', async () => {
	const tap = await startTap();
	await tap.sendTurns(10, () => ({maxMessages: 5}));
	expect((await tap.stop()).tap).toMatchObject({
		conversations_seen: 1,
		causes: [{cause: 'history_edited', misses: 7}],
	});
});
