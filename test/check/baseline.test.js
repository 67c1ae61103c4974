import {existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync} from 'node:fs';
import {dirname, join} from 'node:path';
import {describe, expect, onTestFinished, test} from 'vitest';
import {getBaselinePath} from '../../source/check/baseline/store.ts';
import {startSimulator} from '../../source/simulator/server.ts';
import {createTempDirectory, runCli} from '../helpers/cli.js';
import {getDirectoryVariables} from '../helpers/environment.js';
import {readResult, startTestServer} from '../helpers/loop.js';
import {resolveReleasedPath} from '../helpers/released-files.js';
import {createToolModelHandler} from '../helpers/tool-model.js';
import {getTestClock} from '../helpers/virtual-clock.js';

const healthySettings = {window: 131_072, pool_tokens: 262_144, strip_billing_line: true};
const smallWorkload = ['--turns', '4', '--set', 'depth_tokens=1024'];

/** Starts a simulator that `restart` replaces at the same URL. `runCheck` prints to a terminal of 80x24. */
async function startDeployment(settings = {}) {
	const cwd = createTempDirectory();
	let server = await startSimulator({...healthySettings, ...settings}, 0, getTestClock());
	onTestFinished(() => server.close());
	const {url} = server;
	const stateDirectory = getDirectoryVariables(cwd).TURNSCOPE_STATE_DIR;
	return {
		cwd,
		url,
		stateDirectory,
		baselinePath: getBaselinePath(stateDirectory, url),
		async restart(changes) {
			await server.close();
			server = await startSimulator({...healthySettings, ...changes}, Number(new URL(url).port), getTestClock());
		},
		async runCheck(flags = [], workload = smallWorkload) {
			const args = ['check', '--url', url, '--plain', '--out', 'last.json', '--force', ...workload, ...flags];
			const outcome = await runCli(args, {cwd, env: {NO_COLOR: '1'}, terminal: {columns: 80, rows: 24}});
			const result = readResult(join(cwd, 'last.json'));
			return {...outcome, result, verdict: result.gate.verdict};
		},
	};
}

const getLineText = ({result}, name) => result.gate.lines.find(line => line.name === name)?.text;

test('a slowdown leads every check until it is accepted, and fails with --baseline accepted', async () => {
	const {runCheck, restart} = await startDeployment();
	expect((await runCheck()).stdout).toMatch(/baseline +this check, as the first/);
	expect(await runCheck()).toMatchObject({
		stdout: expect.stringMatching(/^✔/),
		verdict: 'PASS: The server is the same as the baseline.',
	});

	await restart({speed: 0.5});
	for (const {status, stdout} of [await runCheck(), await runCheck()]) {
		expect(stdout).toMatch(/^⚠ .* 2\.0× slower than the baseline\.\n/);
		expect(stdout).toMatch(/^⚠ speed +2\.0× slower: .*decode 61\.0 → 30\.5 tok\/s/m);
		expect(status).toBe(0);
	}
	expect(await runCheck(['--baseline', 'accepted'])).toMatchObject({
		status: 1,
		verdict: 'FAIL: The server is 2.0× slower than the baseline.',
	});

	const acceptedCheck = await runCheck(['--baseline', 'accepted', '--accept']);
	expect(acceptedCheck).toMatchObject({status: 0, verdict: 'PASS: This check is now the baseline.'});
	expect(getLineText(acceptedCheck, 'baseline speed')).toContain('2.0× slower');
	expect((await runCheck(['--baseline', 'accepted'])).verdict).toBe('PASS: The server is the same as the baseline.');
	await restart();
	expect((await runCheck()).verdict).toBe('PASS: The server is 2.0× faster than the baseline.');
});

test('a swap reports the model, speed, distribution, clients and limits on one screen', async () => {
	const {runCheck, restart} = await startDeployment();
	await runCheck();
	await restart({model: 'other-32b', weights: 'other', speed: 0.5, window: 49_152});
	const {stdout, status} = await runCheck();
	expect(stdout).toMatch(/^⚠ model +simulated-27b → other-32b\n⚠ speed .*\n⚠ distribution +changed: KL/m);
	expect(stdout).toMatch(/^⚠ clients +.*Qwen Code: works → fails/m);
	expect(stdout).toMatch(/^⚠ server +context length: 131,072 → 49,152$/m);
	expect(stdout).toMatch(/^PASS: The server is 2\.0× slower/m);
	expect(stdout.split('\n').length).toBeLessThanOrEqual(24);
	expect(status).toBe(0);
});

test('other weights under the same name are a change', async () => {
	const {runCheck, restart} = await startDeployment();
	await runCheck();
	await restart({weights: 'q4'});
	const {stdout, status, result} = await runCheck();
	expect(stdout).toMatch(/^⚠ The check passed with warnings\. The output distribution changed/);
	expect([status, result.drift.status]).toEqual([0, 'changed']);
	expect((await runCheck(['--baseline', 'accepted'])).status).toBe(1);
});

test('a server without logprobs is not reported as the same, and gets no warning', async () => {
	const {runCheck} = await startDeployment({logprobs: 'ignore'});
	await runCheck();
	const {verdict, status} = await runCheck(['--baseline', 'accepted']);
	expect(verdict).toMatch(/^PASS: The speed is the same as the baseline.* Drift is unknown/);
	expect(status).toBe(0);
});

test('another model name in the responses is a change', async () => {
	const {runCheck, baselinePath} = await startDeployment();
	await runCheck();
	const baseline = readResult(baselinePath);
	for (const request of baseline.requests) request.response_model &&= 'upstream-70b';
	writeFileSync(baselinePath, JSON.stringify(baseline));
	const check = await runCheck();
	expect(getLineText(check, 'baseline model')).toBe('in responses: upstream-70b → simulated-27b');
	expect(check.verdict).toMatch(/^PASS: The model changed/);
});

test('a broken server neither becomes the baseline nor can be accepted', async () => {
	const {runCheck, restart, baselinePath} = await startDeployment({tool_parser: 'text'});
	expect((await runCheck()).status).toBe(1);
	expect(existsSync(baselinePath)).toBe(false);
	await restart();
	await runCheck();
	const savedText = readFileSync(baselinePath, 'utf8');
	await restart({tool_parser: 'text', speed: 0.5});
	const {status, stderr, verdict} = await runCheck(['--accept']);
	expect(stderr).toContain('it was not accepted');
	expect(verdict).not.toContain('baseline');
	expect([status, readFileSync(baselinePath, 'utf8')]).toEqual([1, savedText]);
});

test('another workload leaves the speed unknown and the baseline unchanged, and still detects other weights', async () => {
	const {runCheck, restart, baselinePath} = await startDeployment();
	await runCheck();
	const savedText = readFileSync(baselinePath, 'utf8');
	const check = await runCheck(['--as', 'pi']);
	expect(check.verdict).toMatch(/^PASS: No speed could be compared with the baseline, which has another workload\./);
	expect(check.stdout).not.toMatch(/^[✔⚠✘]( The check| speed)/);
	expect(check.stdout).toMatch(/^The check passed: the server works for pi\. No speed could be compared/m);
	expect(getLineText(check, 'baseline workload')).toBe('clients emulated (--as): none → pi');
	expect(await runCheck(['--as', 'pi', '--baseline', 'accepted'])).toMatchObject({
		status: 2,
		stderr: expect.stringContaining('not of the same workload'),
	});
	await restart({weights: 'other'});
	expect((await runCheck(['--as', 'pi'])).verdict).toMatch(/^PASS: The output distribution changed/);
	expect(readFileSync(baselinePath, 'utf8')).toBe(savedText);
});

test('a check saved by version 0.2.0 is a baseline for speed', async () => {
	const path = resolveReleasedPath('0.2.0/check.json');
	const {runCheck} = await startDeployment({decode_tok_s: 5});
	const {status, verdict} = await runCheck(['--baseline', path], ['--set', 'depth_tokens=1024']);
	expect(verdict).toMatch(/^FAIL: The server is [\d.]+× slower than the baseline/);
	expect(status).toBe(1);
});

describe('the state directory', () => {
	test('without a baseline, --baseline accepted fails and saves none', async () => {
		const {runCheck, baselinePath} = await startDeployment();
		const {status, stderr, verdict} = await runCheck(['--baseline', 'accepted']);
		expect(verdict).toMatch(/^FAIL: .* has no baseline yet\./);
		expect(stderr).toContain('--accept');
		expect([status, existsSync(baselinePath)]).toEqual([2, false]);
	});

	test('a damaged baseline is a warning until --accept replaces it', async () => {
		const {runCheck, baselinePath} = await startDeployment();
		await runCheck();
		const savedText = readFileSync(baselinePath, 'utf8');
		const otherServerText = savedText.replaceAll('http://127.0.0.1', 'http://other-host');
		for (const text of ['', savedText.slice(0, 5000), otherServerText]) {
			writeFileSync(baselinePath, text);
			const {status, verdict} = await runCheck();
			expect(verdict).toContain(`PASS: The baseline is unusable. ${baselinePath}`);
			expect([status, readFileSync(baselinePath, 'utf8')]).toEqual([0, text]);
		}
		expect((await runCheck(['--baseline', 'accepted'])).status).toBe(2);
		await runCheck(['--accept']);
		expect(readResult(baselinePath).gate.pass).toBe(true);
	});

	test('a write failure is a notice, and an error for --accept', async () => {
		const {runCheck, stateDirectory} = await startDeployment();
		mkdirSync(dirname(stateDirectory));
		writeFileSync(stateDirectory, '');
		const outcomes = [await runCheck(), await runCheck(['--accept'])];
		expect(outcomes.map(({status}) => status)).toEqual([0, 2]);
		for (const {stdout, stderr} of outcomes) {
			expect(stderr).toMatch(/The baseline was not saved\. Cannot write .*TURNSCOPE_STATE_DIR/);
			expect(stdout).not.toContain('baseline');
		}
	});

	test('holds one file for each URL, without credentials', async () => {
		const cwd = createTempDirectory();
		const prefix = '/sk-path0secret1abcdefghij2345678';
		const server = await startTestServer({cache: true, tokenize: true, reply: createToolModelHandler(), prefix});
		const url = `http://user:url-secret@127.0.0.1:${server.port}${prefix}?key=query-secret`;
		const args = ['check', '--url', url, '--api-key', 'key-secret', '--header', 'X-Token: header-secret'];
		expect((await runCli(args, {cwd})).status).toBe(0);
		const directory = join(getDirectoryVariables(cwd).TURNSCOPE_STATE_DIR, 'baselines');
		const names = readdirSync(directory);
		expect(names).toEqual([expect.stringMatching(/^localhost_\d+-[\da-f]{12}\.json$/)]);
		expect(readFileSync(join(directory, names[0]), 'utf8').match(/.{0,40}secret.{0,40}/g)).toBeNull();

		const urls = ['http://host:1', 'http://host:2', 'http://host:1/a', 'https://host:1'];
		expect(new Set(urls.map(otherUrl => getBaselinePath(directory, otherUrl))).size).toBe(urls.length);
	});
});
