import {mkdirSync, readdirSync, truncateSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import * as fc from 'fast-check';
import {describe, expect, test} from 'vitest';
import * as z from 'zod';
import {UserError} from '../../source/base/errors.ts';
import {limits} from '../../source/base/limits.ts';
import {parseOverrides} from '../../source/cli/run-options.ts';
import {builtInScenarios} from '../../source/scenario/built-in.ts';
import {loadScenario} from '../../source/scenario/load.ts';
import {scenarioSchema} from '../../source/scenario/schema.ts';
import {createTempDirectory, runCli} from '../helpers/cli.js';
import {runLoop, startTestServer} from '../helpers/loop.js';

function writeTempFile(text, name = 'mine.yaml', directory = createTempDirectory()) {
	writeFileSync(join(directory, name), text);
	return join(directory, name);
}

const buildLoopYaml = (...lines) =>
	`name: mine\nsteps:\n  - kind: loop\n${lines.map(line => `    ${line}\n`).join('')}`;
const loadLoopStep = async (path, flags = {}) =>
	(await loadScenario(path, parseOverrides(flags))).steps.find(({kind}) => kind === 'loop');

async function getLoadErrorMessage(path, flags = {}) {
	const error = await loadScenario(path, parseOverrides(flags)).catch(error => error);
	expect(error).toBeInstanceOf(UserError);
	expect(error.errorKind).toBe('input');
	return error.message;
}

describe('built-in scenarios', () => {
	test('every file in scenarios/ is built in and loads under its own name', async () => {
		const names = readdirSync('scenarios').flatMap(file => /^(.+)\.yaml$/.exec(file)?.[1] ?? []);
		expect([...builtInScenarios.keys()].sort()).toEqual(names.sort());
		for (const name of names) expect((await loadScenario(name)).name).toBe(name);
	});

	test('defaults are filled in', async () => {
		expect(await loadLoopStep('Agents')).toMatchObject({
			agents: [1, 4],
			turns: 16,
			shared_tokens: 0,
			replies: 'scripted',
		});
	});

	test("quick's loop leaves time for a warm-up in 14 s at 7,000 tok/s prefill and 25 tok/s decode", async () => {
		const {turns, first_turn_tokens, growth_tokens, output_tokens} = await loadLoopStep('quick');
		const lastPromptTokens = first_turn_tokens + (turns - 1) * growth_tokens;
		const prefillTokens = lastPromptTokens + (turns * (first_turn_tokens + lastPromptTokens)) / 2;
		expect(prefillTokens / 7000 + (2 * turns * output_tokens) / 25).toBeLessThan(13);
	});

	test('a wrong name suggests the nearest', async () => {
		expect(await getLoadErrorMessage('typicl')).toContain('Did you mean typical?');
	});

	test('list names them all, and a copy runs the same from any directory', async () => {
		const {stdout} = await runCli(['list']);
		for (const name of builtInScenarios.keys()) expect(stdout).toMatch(new RegExp(`^${name} +\\S`, 'm'));
		expect(JSON.parse((await runCli(['list', '--json'])).stdout)).toHaveLength(builtInScenarios.size);
		for (const flags of [[], ['--json']]) {
			const copyPath = writeTempFile((await runCli(['list', 'typical', ...flags])).stdout);
			expect(await loadScenario(copyPath)).toEqual(await loadScenario('typical'));
		}
		expect(await runCli(['list', 'agnts'])).toMatchObject({status: 2, stderr: expect.stringContaining('agents?')});
	});

	test('the schema has a JSON Schema for editors', () => {
		expect(z.toJSONSchema(scenarioSchema, {io: 'input'}).required).toEqual(['name', 'steps']);
	});
});

describe('files', () => {
	test.each([
		['first_turn_tokens: 2,306', {first_turn_tokens: 2306}],
		['first_turn_tokens: 60K', {first_turn_tokens: 60_000}],
		['first_turn_tokens: 1.1 m', {first_turn_tokens: 1_100_000}],
		['first_turn_tokens: 32Ki', {first_turn_tokens: 32_768}],
		['turns: "16"', {turns: 16}],
		['Turns: 3', {turns: 3}],
		['growth-tokens: 7', {growth_tokens: 7}],
		['mode: WARM, Cold', {mode: ['warm', 'cold']}],
		['agents: 1,4', {agents: [1, 4]}],
		['agents: [1,192]', {agents: [1, 192]}],
		['agents: Auto', {agents: 'auto'}],
		['thinking: yes', {thinking: true}],
		['think_s: 2.000', {think_s: 2}],
		['slo: {TTFT_s: "1.5"}', {slo: {ttft_s: 1.5}}],
	])('reads %s', async (line, expected) => {
		expect(await loadLoopStep(writeTempFile(buildLoopYaml(line)))).toMatchObject(expected);
	});

	test('a BOM, UTF-16, CRLF and JSON indented with tabs change nothing', async () => {
		const expectedScenario = await loadScenario(writeTempFile(buildLoopYaml('turns: 3')));
		const json = JSON.stringify({$schema: 'x', name: 'mine', steps: [{kind: 'loop', turns: 3}]}, null, '\t');
		for (const text of [buildLoopYaml('turns: 3'), json]) {
			const textWithBom = `\ufeff${text.replaceAll('\n', '\r\n')}`;
			for (const encodedText of [
				textWithBom,
				Buffer.from(textWithBom, 'utf16le'),
				Buffer.from(textWithBom, 'utf16le').swap16(),
			])
				expect(await loadScenario(writeTempFile(encodedText))).toEqual(expectedScenario);
		}
	});

	test.each([
		[
			buildLoopYaml('turns: 3', 'growth_tokns: 5'),
			'mine.yaml:5: there is no key "growth_tokns". Did you mean growth_tokens?',
		],
		[buildLoopYaml('slo:', '  ttft: 2'), ':5: there is no key "ttft". Did you mean ttft_s?'],
		[buildLoopYaml('turns: 0'), ':4: turns takes a whole number from 1 up to 100,000, not 0.'],
		[buildLoopYaml('turns:'), ':4: turns takes a whole number from 1 up to 100,000, not nothing.'],
		[buildLoopYaml('agents:', '  - 1', '  - 5000'), ':6: agents takes a whole number from 1 up to 4,096, not 5000.'],
		[buildLoopYaml('agents: [1,024]'), 'Write "1024" for one number'],
		[buildLoopYaml('mode: wram'), 'Did you mean warm?'],
		[buildLoopYaml('first_turn_tokens: 2.000'), 'not "2.000". If the point separates thousands, write 2000.'],
		[buildLoopYaml('think_s: 1,500'), 'not "1,500"'],
		[buildLoopYaml('turns: 3', 'turns: 4'), ':5: turns is there twice'],
		[buildLoopYaml('turns: 3', 'Turns: 4'), ':5: turns is there twice'],
		[buildLoopYaml('agents: 4000', 'turns: 1000'), 'the limit is 1,000,000'],
		[buildLoopYaml('trace: [{context_tokens: 9, output_tokens: 1, after: 1}]'), 'after must name an earlier request'],
		[buildLoopYaml('trace: [{context_tokens: 9, output_tokens: 1, prefix_tokens: 5}]'), 'at most 0'],
		['steps:\n  - kind: lop\n', /:2: kind takes .*, not "lop". Did you mean loop\?/],
		['steps:\n  - turns: 2\n', ':2: this step needs a kind'],
		['name:\u00a0mine\nsteps: []', ':1: this line has a no-break space'],
		['name: mine\n', 'steps is missing'],
		['steps:\n\t- kind: loop\n', ':2: this line is indented with a tab'],
		['{"name": "a",\n"steps": [{"kind": "loop",\n"turn": 1}]}', ':3: there is no key "turn". Did you mean turns?'],
		['', 'a scenario has a name and steps'],
		[Buffer.from(buildLoopYaml(), 'utf16le'), 'UTF-16 with no byte-order mark'],
		[buildLoopYaml('first_turn_tokens: 1.2345K'), 'not "1.2345K"'],
		[`steps: ${'['.repeat(20_000)}`, 'nested too deeply'],
		['steps: &a [*a]', 'steps takes keys with values'],
		[
			[...'abcdefgh']
				.map((name, index) => `${name}: &n${index + 1} [${(index ? `*n${index},` : 'x,').repeat(9)}]`)
				.join('\n'),
			'aliases',
		],
	])('rejects bad file %#, reporting the location and the cause', async (text, message) => {
		expect(await getLoadErrorMessage(writeTempFile(text))).toMatch(message);
	});

	test('rejects a file over the size limit', async () => {
		const path = writeTempFile('');
		truncateSync(path, limits.scenarioBytes + 1);
		expect(await getLoadErrorMessage(path)).toContain('limit of 192 MiB');
	});

	test('a JSON trace of any length can be embedded in YAML, and line numbers are preserved', async () => {
		const rows = Array.from({length: 60_000}, (_, index) => `{"context_tokens":${index + 1},"output_tokens":1}`);
		const writeTraceScenario = (...trailingLines) =>
			writeTempFile(buildLoopYaml('agents: 1', `trace: [\n${rows.join(',\n')}]`, ...trailingLines));
		expect((await loadLoopStep(writeTraceScenario())).trace).toHaveLength(60_000);
		expect(await getLoadErrorMessage(writeTraceScenario('sped: 2'))).toContain(':60006: there is no key "sped"');
		rows[99] = '{"context_tokens":-1,"output_tokens":1}';
		expect(await getLoadErrorMessage(writeTraceScenario())).toContain(':105: context_tokens takes');
	});

	test('a saved result gives its scenario again', async () => {
		const scenario = await loadScenario('typical', parseOverrides({turns: '3'}));
		expect(await loadScenario(writeTempFile(JSON.stringify({schema_version: 1, scenario}), 'a.json'))).toEqual(
			scenario,
		);
	});

	test('any edit of a file gives a valid scenario or a UserError', async () => {
		const [text, directory] = [builtInScenarios.get('agents'), createTempDirectory()];
		const editProperty = fc.property(
			fc.nat(text.length),
			fc.nat(9),
			fc.string({maxLength: 4}),
			async (offset, deleteCount, insertedText) => {
				const path = writeTempFile(
					text.slice(0, offset) + insertedText + text.slice(offset + deleteCount),
					'mine.yaml',
					directory,
				);
				const outcome = await loadScenario(path).catch(error => error);
				return outcome instanceof UserError || scenarioSchema.safeParse(outcome).success;
			},
		);
		await fc.assert(editProperty, {seed: 1, numRuns: 200});
	});
});

describe('a key with no effect', () => {
	async function collectNotices(path, flags = {}) {
		const notices = [];
		await loadScenario(path, parseOverrides(flags), notice => notices.push(notice));
		return notices;
	}
	const arrivalTraceSetting =
		'trace=[{context_tokens: 9, output_tokens: 1, at_s: 0}, {context_tokens: 9, output_tokens: 1, at_s: 1}]';

	test.each([
		['agents', {set: ['speed=10']}, /^--set speed has no effect: .* no trace/],
		['typical', {set: ['max_pause_s=5']}, /^--set max_pause_s has no effect: .* no pauses/],
		['agents', {set: ['search_only=true']}, /^--set search_only has no effect: .* agents: auto/],
		['capacity', {agents: '4', set: ['max_agents=8']}, /^--set max_agents has no effect/],
		['capacity', {mode: 'cold'}, /^--mode has no effect: .* always warm/],
		['capacity', {set: ['replies=live']}, /^--set replies has no effect/],
		['agents', {turns: '1', set: ['growth_tokens=1K']}, /^--set growth_tokens has no effect/],
		['agents', {mode: 'cold', set: ['shared_tokens=500']}, /^--set shared_tokens has no effect/],
		['typical', {turns: '50'}, /^--turns is 50, but the recording ends after 35 requests/],
		['agents', {turns: '2', set: [arrivalTraceSetting, 'think_s=3']}, /^--set think_s has no effect: .* at_s/],
		['agents', {turns: '2', set: ['turns=3']}, /^--set turns has no effect: --turns replaces it/],
		['kv-transfer', {set: ['bootstrap_port=9']}, /^--set bootstrap_port has no effect/],
		['needle', {set: ['contexts=2K,4K', 'reserve_tokens=5K']}, /^--set reserve_tokens has no effect/],
	])('is reported in %s with %j', async (name, flags, notice) => {
		expect(await collectNotices(name, flags)).toEqual([expect.stringMatching(notice)]);
	});

	test('is reported by the run when it is an option that no step uses', async () => {
		const server = await startTestServer();
		const {stderr} = await runLoop(server, {args: ['--dst-url', (await startTestServer()).url]});
		expect(stderr).toMatch(/^--dst-url has no effect[^\n]*\n$/);
	});

	test('is reported with its line in a file, as is an unused profile column', async () => {
		const directory = createTempDirectory();
		writeTempFile('context_tokens,output_tokens,pause_s,note\n60K,5,2,x\n', 'p.csv', directory);
		expect(
			await collectNotices(
				writeTempFile(buildLoopYaml('profile: p.csv', 'output_tokens: 128'), 'mine.yaml', directory),
			),
		).toEqual([
			expect.stringContaining('p.csv: the column pause_s has no effect'),
			expect.stringContaining('mine.yaml:5: output_tokens has no effect'),
		]);
	});

	test.each([
		['capacity', {turns: '1', set: ['first_turn_tokens=64K', 'max_agents=8']}],
		['capacity', {agents: '4'}],
		['typical', {turns: '35', set: ['output_tokens=5', 'think_s=1']}],
		['agents', {set: [arrivalTraceSetting, 'speed=2']}],
		['kv-transfer', {set: ['connector=mooncake', 'bootstrap_port=9']}],
	])('is not found in %s with %j', async (name, flags) => {
		expect(await collectNotices(name, flags)).toEqual([]);
	});

	test('is not found in a copy of a built-in scenario, or among the defaults of its result', async () => {
		for (const [name, text] of builtInScenarios) {
			const result = JSON.stringify({schema_version: 1, scenario: await loadScenario(name)});
			expect([
				...(await collectNotices(writeTempFile(text))),
				...(await collectNotices(writeTempFile(result, 'a.json'))),
			]).toEqual([]);
		}
	});
});

describe('overrides', () => {
	test('each goes to the steps that accept it', async () => {
		const flags = {agents: '2,8', mode: 'cold', turns: '3', set: ['repeats=2', 'slo.ttft_s=2', 'slo.e2e_s=9']};
		expect((await loadScenario('agents', parseOverrides(flags))).steps).toMatchObject([
			{kind: 'toolcalls', repeats: 2},
			{agents: [2, 8], mode: 'cold', turns: 3, slo: {ttft_s: 2, e2e_s: 9}},
			{kind: 'compatibility'},
		]);
	});

	test.each([
		['tools', {agents: '2'}, /^--agents applies to loop.* steps, and this scenario has none/],
		['agents', {agents: '0'}, /^--agents: agents takes auto, a whole number from 1 up to 4,096 or a list/],
		['agents', {set: ['output_token=1']}, 'Did you mean output_tokens?'],
		['agents', {set: ['slo.ttft=1']}, 'Did you mean slo.ttft_s?'],
		['agents', {set: ['turns=']}, 'not nothing'],
		['agents', {set: ['profile=missing.csv']}, 'Cannot read missing.csv: there is no such file'],
	])('%s rejects %j', async (name, flags, message) => {
		expect(await getLoadErrorMessage(name, flags)).toMatch(message);
	});

	test('a profile path is relative to its scenario, and one from --set replaces the trace', async () => {
		const directory = join(createTempDirectory(), 'a #1');
		mkdirSync(directory);
		const profile = writeTempFile('\ufeffcontext_tokens,output_tokens\r\n500,7\r\n', 'typical.csv', directory);
		const expected = {profile: 'typical.csv', trace: [{thread: 0, turn: 1, context_tokens: 500, output_tokens: 7}]};
		expect(
			await loadLoopStep(writeTempFile(buildLoopYaml('profile: typical.csv'), 'mine.yaml', directory)),
		).toMatchObject(expected);
		const tracedScenarioPath = writeTempFile(
			buildLoopYaml('profile: gone.csv', 'trace: [{context_tokens: 9, output_tokens: 1}]'),
		);
		expect((await loadLoopStep(tracedScenarioPath)).trace[0].context_tokens).toBe(9);
		expect(await loadLoopStep(tracedScenarioPath, {set: [`profile=${profile}`]})).toMatchObject(expected);
	});
});
