import {spawn} from 'node:child_process';
import {once} from 'node:events';
import {existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync} from 'node:fs';
import {dirname, join} from 'node:path';
import {describe, expect, onTestFinished, test, vi} from 'vitest';
import {resultSchema} from '../../source/results/schema.ts';
import {readResult as openResult} from '../../source/results/store/read.ts';
import {bundlePath, createTempDirectory, runCli} from '../helpers/cli.js';
import {createChildEnvironment} from '../helpers/environment.js';
import {prepareLoopArguments, readResult, runLoop, startLoop, startTestServer} from '../helpers/loop.js';
import {sleepMilliseconds} from '../helpers/mock-server.js';
import {spawnInTerminal} from '../helpers/terminal.js';
import {getTestClock, waitUntil} from '../helpers/virtual-clock.js';

/** Starts a server that stalls the third turn until the client disconnects. `third` resolves when that turn begins. */
async function startStallingServer() {
	let resolveThirdCall;
	const thirdCall = new Promise(resolve => {
		resolveThirdCall = resolve;
	});
	const mock = await startTestServer({
		reply(call) {
			if (call.index < 2) return call.stream();
			call.token();
			resolveThirdCall(call);
		},
	});
	return {url: mock.url, third: thirdCall};
}

function expectTwoTurns(cwd, status = 'interrupted') {
	const result = resultSchema.parse(readResult(join(cwd, 'result.json')));
	expect(result.status).toBe(status);
	expect(result.levels[0]).toMatchObject({requests_ok: 2, requests_failed: 0});
	expect(readdirSync(cwd).filter(name => name.startsWith('result'))).toEqual(['result.json']);
}

test.each([
	['SIGINT', 130],
	['SIGTERM', 143],
])('%s, even when repeated, saves the finished turns and aborts the open request', async (signal, status) => {
	const mock = await startStallingServer();
	const {child, cwd, done} = startLoop(mock);
	const call = await mock.third;
	child.kill(signal);
	await call.closed;
	child.kill(signal);
	const outcome = await done;
	// The second signal may arrive after shutdown has finished, and then terminates the process directly.
	expect(outcome.signal ?? outcome.status).toBeOneOf([signal, status]);
	expectTwoTurns(cwd);
});

test('a closed pipe ends the run and saves it', async () => {
	const mock = await startTestServer({
		reply(call) {
			if (call.index === 2) cliProcess.child.stdout.destroy();
			call.stream();
		},
	});
	const cliProcess = startLoop(mock, {step: {turns: 100_000, growth_tokens: 0}});
	const {status, stderr, result} = await cliProcess.done;
	expect([status, stderr, result.status]).toEqual([141, '', 'interrupted']);
	expect(result.levels[0].requests_ok).toBeGreaterThanOrEqual(2);
});

describe('in a terminal', () => {
	async function startStalledRunInTerminal(command = 'exec "$@"') {
		const [mock, cwd] = [await startStallingServer(), createTempDirectory()];
		const args = [
			process.execPath,
			bundlePath,
			...prepareLoopArguments(cwd),
			'--url',
			mock.url,
			'--out',
			'result.json',
		];
		getTestClock().followRealTime();
		const terminal = spawnInTerminal('sh', ['-c', command, 'sh', ...args], {cwd});
		onTestFinished(() => terminal.child.kill('SIGKILL'));
		const call = await mock.third;
		await terminal.waitFor(/TTFT/);
		return {terminal, cwd, call};
	}

	test.each([
		['q', 'q', 0],
		['Ctrl-C twice', '\u0003\u0003', 130],
	])('%s saves the result and restores the terminal', async (_, keys, status) => {
		const {terminal, cwd, call} = await startStalledRunInTerminal();
		terminal.child.write(keys);
		expect(await terminal.done).toBe(status);
		await call.closed;
		expectTwoTurns(cwd);
		expect([terminal.screen.buffer.active.type, terminal.text()]).toEqual(['normal', expect.stringMatching(/Saved/)]);
	});

	test('a disconnect without a signal ends the run and saves it', async () => {
		const {terminal, cwd, call} = await startStalledRunInTerminal(
			`trap '' HUP; "$@"; echo $? > ended; mv ended status`,
		);
		terminal.child._socket.destroy();
		await call.closed;
		await waitUntil(() => existsSync(join(cwd, 'status')));
		expect(readResult(join(cwd, 'status'))).toBe(129);
		expectTwoTurns(cwd);
	});
});

test.each([
	['the screen', 'isMainThread'],
	['the measuring thread', '!isMainThread'],
])('a crash of %s saves the finished turns', async (_, thread) => {
	const [mock, cwd] = [await startStallingServer(), createTempDirectory()];
	writeFileSync(
		join(cwd, 'fault.cjs'),
		`const {isMainThread} = require('node:worker_threads');
		const crash = () => { if (require('node:fs').existsSync('now')) { clearInterval(timer); throw new Error('injected'); } };
		const timer = ${thread} && setInterval(crash, 10).unref();`,
	);
	const {done} = startLoop(mock, {cwd, env: {NODE_OPTIONS: '--require ./fault.cjs'}});
	await mock.third;
	writeFileSync(join(cwd, 'now'), '');
	expect(await done).toMatchObject({status: 1, stderr: expect.stringMatching(/^turnscope: .*injected.*\n$/)});
	expectTwoTurns(cwd, 'failed');
});

test.each([0, 7, 23])('after SIGKILL, %i ms into a level, the journal has every finished request', async delay_ms => {
	const mock = await startTestServer({
		reply(call) {
			if (call.index === 10) sleepMilliseconds(delay_ms).then(() => cliProcess.child.kill('SIGKILL'));
			call.stream({gap_ms: 0});
		},
	});
	const cliProcess = startLoop(mock, {step: {turns: 10_000, growth_tokens: 0}});
	const {cwd} = await cliProcess.done;
	const {status, requests} = await openResult(join(cwd, 'result.json'));
	// A request is complete on the client by the time the next one is sent.
	const finishedPromptTokens = mock.measured.slice(0, -1).map(call => call.promptTokens);
	expect(status).toBe('interrupted');
	expect(requests.slice(0, finishedPromptTokens.length).map(request => request.prompt_tokens)).toEqual(
		finishedPromptTokens,
	);
});

describe('a run that has not finished', () => {
	async function startStalledRun() {
		const mock = await startStallingServer();
		const cliProcess = startLoop(mock);
		await mock.third;
		const journal = join(cliProcess.cwd, 'result.json.journal');
		return {...cliProcess, journal};
	}

	function copyJournalWithWriter(journal, overrides) {
		const [headerLine, ...recordLines] = readFileSync(journal, 'utf8').split('\n');
		const header = JSON.parse(headerLine);
		const path = join(createTempDirectory(), 'copy.json.journal');
		writeFileSync(
			path,
			[JSON.stringify({...header, writer: {...header.writer, ...overrides}}), ...recordLines].join('\n'),
		);
		return path;
	}

	test('is shown as running, and as interrupted once it is killed', async () => {
		const {child, cwd, done, journal} = await startStalledRun();
		const {stdout} = await runCli(['show', cwd]);
		expect(stdout).toMatch(/running/);
		expect(stdout).not.toMatch(/interrupted|stopped early/i);
		const result = await openResult(journal);
		expect(result).toMatchObject({status: 'running', status_reason: null, levels: [{status: 'running'}]});
		expect(result).not.toHaveProperty('writer');
		child.kill('SIGKILL');
		await done;
		expect((await openResult(journal)).status).toBe('interrupted');
	});

	test('is interrupted when its process id has been reused', async () => {
		const {child, done, journal} = await startStalledRun();
		child.kill('SIGKILL');
		await done;
		expect((await openResult(copyJournalWithWriter(journal, {pid: process.pid}))).status).toBe('interrupted');
	});

	test('on another machine is running only while its journal grows', async () => {
		const journalCopy = copyJournalWithWriter((await startStalledRun()).journal, {system: 'another'});
		expect((await openResult(journalCopy)).status).toBe('interrupted');
		const timer = setInterval(() => writeFileSync(journalCopy, '\n', {flag: 'a'}), 20);
		onTestFinished(() => clearInterval(timer));
		expect((await openResult(journalCopy)).status).toBe('running');
	});
});

test('a run too large to save is rejected before generating load', async () => {
	const mock = await startTestServer();
	const step = {agents: [996, 997, 998, 999, 1000], turns: 1000, growth_tokens: 0};
	const {status, stderr, cwd} = await runLoop(mock, {step});
	expect([status, stderr]).toEqual([2, expect.stringMatching(/4,990,000 requests, and the limit is 4,000,000/)]);
	expect([mock.measured, readdirSync(cwd)]).toEqual([[], ['small.json']]);
});

describe('the result file', () => {
	// Permissions do not restrict root, but no user can create a file in /proc.
	test.runIf(process.platform === 'linux').each([
		['HOME', 'TMPDIR'],
		['TMPDIR', 'HOME'],
	])('is saved in %s when the working directory is read-only', async (writable, readOnly) => {
		const [mock, directory] = [await startTestServer(), createTempDirectory()];
		const scenario = join(directory, prepareLoopArguments(directory)[1]);
		vi.stubEnv(writable, directory).stubEnv(readOnly, '/proc');
		const {status, stdout} = await runCli(['run', scenario, '--url', mock.url], {cwd: '/proc'});
		const path = /^Saved (.*)/m.exec(stdout)[1];
		expect([status, dirname(path), readResult(path).requests.length]).toEqual([0, directory, 3]);
	});

	test('is saved in a fallback location when its directory is removed', async () => {
		const cwd = createTempDirectory();
		mkdirSync(join(cwd, 'out'));
		const mock = await startTestServer({
			reply(call) {
				rmSync(join(cwd, 'out'), {recursive: true});
				writeFileSync(join(cwd, 'out'), '');
				call.stream();
			},
		});
		const {stdout, stderr} = await runCli([...prepareLoopArguments(cwd), '--url', mock.url, '--out', 'out/a.json'], {
			cwd,
		});
		expect(stderr).toMatch(/Cannot write out\/a.json/);
		expect(readResult(/^Saved (.*)/m.exec(stdout)[1]).requests).toHaveLength(3);
	});

	test('is printed when it cannot be written anywhere', async () => {
		const [mock, cwd] = [await startTestServer(), createTempDirectory()];
		const args = [process.execPath, bundlePath, ...prepareLoopArguments(cwd), '--url', mock.url, '--json'];
		const env = {...createChildEnvironment(cwd), HOME: cwd, TMPDIR: cwd};
		const child = spawn('sh', ['-c', 'ulimit -f 2 && exec "$@"', 'sh', ...args], {cwd, env});
		const [stdoutChunks, [status]] = await Promise.all([child.stdout.toArray(), once(child, 'exit')]);
		expect([status, JSON.parse(Buffer.concat(stdoutChunks)).requests.length]).toEqual([1, 3]);
		expect(readdirSync(cwd).sort()).toEqual(['results', 'small.json']);
	});

	test('is rejected before any request if it is not writable', async () => {
		const [mock, cwd] = [await startTestServer(), createTempDirectory()];
		const outcome = await runCli([...prepareLoopArguments(cwd), '--url', mock.url, '--out', 'small.json/a.json'], {
			cwd,
		});
		expect([outcome.status, outcome.stderr, mock.calls]).toEqual([2, expect.stringMatching(/Cannot write.*--out/), []]);
	});

	test.each(['org/name:7b', '../x'])('is distinct for two concurrent runs of %s', async model => {
		const [mock, cwd] = [await startTestServer({model}), createTempDirectory()];
		const args = [...prepareLoopArguments(cwd), '--url', mock.url];
		await Promise.all([runCli(args, {cwd}), runCli(args, {cwd})]);
		const models = readdirSync(join(cwd, 'results')).map(name => readResult(join(cwd, 'results', name)).server.model);
		expect(models).toEqual([model, model]);
	});
});
