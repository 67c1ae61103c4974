import {join} from 'node:path';
import {describe, expect, test} from 'vitest';
import * as z from 'zod';
import {readResult} from '../../source/results/store/read.ts';
import {computeResultVerdict} from '../../source/results/verdict.ts';
import {createTempDirectory, runCli} from '../helpers/cli.js';
import {writeTempFile} from '../helpers/results.js';
import {
	buildPublishedSchema,
	findBreakingChanges,
	getReleasedFixturePath,
	readReleasedJson,
} from '../helpers/schemas.js';
import {startTestSimulator} from '../helpers/simulator.js';

const startFastServer = () => startTestSimulator({speed: 200, window: 65_536, pool_tokens: 65_536});

describe.each(['check.json', 'every-step.json', 'watch.json'])('%s of version 0.1.0', name => {
	const path = getReleasedFixturePath(name);

	test('opens with no field lost or changed', async () => {
		const {status, stdout} = await runCli(['show', path, '--json']);
		expect(status).toBe(0);
		expect(JSON.parse(stdout)).toMatchObject(readReleasedJson(name));
	});

	test('shows the verdict of its claims', async () => {
		const {status, stdout} = await runCli(['show', path]);
		expect(status).toBe(0);
		const {headline} = computeResultVerdict(await readResult(path));
		expect(stdout.replace(/\s+/g, ' ').slice(0, 400)).toContain(headline.replace(/\.$/, ''));
		expect(stdout).not.toMatch(/undefined|NaN/);
	});

	test('fits the published schema', () => {
		expect(z.fromJSONSchema(buildPublishedSchema('result')).safeParse(readReleasedJson(name)).error).toBeUndefined();
	});

	// The vllm format is built from requests, and a watch records none.
	test.each(['csv', 'md', 'html', ...(name === 'watch.json' ? [] : ['vllm'])])('exports as %s', async format => {
		const {status, stdout} = await runCli(['export', path, '--format', format]);
		expect(status).toBe(0);
		expect(stdout).toContain(readReleasedJson(name).server.model);
		expect(stdout).not.toMatch(/undefined|NaN/);
	});
});

test.each(['check.json', 'every-step.json'])(
	'%s runs again, and compares with the new run',
	async name => {
		const {url} = await startFastServer();
		const rerunPath = join(createTempDirectory(), 'again.json');
		await runCli([
			'run',
			getReleasedFixturePath(name),
			'--url',
			url,
			'--dst-url',
			(await startFastServer()).url,
			'--out',
			rerunPath,
		]);
		const getLoadLevels = ({levels}) =>
			levels
				.filter(({role}) => role === 'load')
				.map(level => [level.step, level.name.replace(/^needle 16K$/, 'needle 16.4K')]);
		const result = await readResult(rerunPath);
		expect(result.status).toBe('complete');
		expect(getLoadLevels(result)).toEqual(getLoadLevels(await readResult(getReleasedFixturePath(name))));

		const {status, stdout} = await runCli(['compare', getReleasedFixturePath(name), rerunPath, '--json']);
		// Which run is faster depends on the machine.
		expect(status).toBeOneOf([0, 1]);
		expect(JSON.parse(stdout).rows.filter(row => row.change !== null).length).toBeGreaterThan(0);
	},
	120_000,
);

test.each([
	['every-step.yaml', async () => ['--dst-url', (await startFastServer()).url], 7],
	['imported.yaml', async () => ['--set', 'speed=1000'], 1],
])(
	'the scenario %s runs',
	async (name, getExtraFlags, stepCount) => {
		const {url} = await startFastServer();
		const {stdout} = await runCli([
			'run',
			getReleasedFixturePath(name),
			'--url',
			url,
			'--json',
			...(await getExtraFlags()),
		]);
		const {status, requests} = JSON.parse(stdout);
		expect(status).toBe('complete');
		expect(requests.filter(({outcome}) => outcome !== 'ok')).toEqual([]);
		expect(new Set(requests.map(({step}) => step)).size).toBe(stepCount);
	},
	120_000,
);

test('a journal of version 0.1.0 gives the same result as in that version', async () => {
	const result = await readResult(getReleasedFixturePath('killed.json.journal'));
	const expectedResult = await readResult(getReleasedFixturePath('killed-as-shown.json'));
	const summarizeLevels = ({levels}) =>
		levels.map(level => [level.step, level.index, level.role, level.name, level.requests_ok]);
	expect(result.status).toBe('interrupted');
	expect(result.requests).toEqual(expectedResult.requests);
	expect(summarizeLevels(result)).toEqual(summarizeLevels(expectedResult));
	expect(result.levels[0].role).toBe('probe');
	expect(result.capacity.measured_agents).toBe(expectedResult.capacity.measured_agents);
	expect(JSON.stringify(result)).not.toContain('undefined');
});

test('levels that version 0.1.0 gave one name keep their own requests', async () => {
	const file = readReleasedJson('check.json');
	const expected = (await readResult(writeTempFile(file))).requests.map(request => request.level_index);
	for (const level of file.levels) level.name = 'same';
	for (const request of file.requests) request.level = 'same';
	expect(new Set(expected).size).toBeGreaterThan(1);
	expect((await readResult(writeTempFile(file))).requests.map(request => request.level_index)).toEqual(expected);
});

describe('the published schemas', () => {
	test.each(['result', 'scenario'])('of a %s has no breaking change', name => {
		expect(findBreakingChanges(readReleasedJson(`${name}.schema.json`), buildPublishedSchema(name))).toEqual([]);
	});

	test.each([
		[schema => delete schema.properties.requests.items.properties.ttft_s, '.requests[]: ttft_s is gone'],
		[schema => schema.properties.status.enum.shift(), '.status: fewer values'],
		[schema => schema.required.push('gate'), ': gate is required'],
		[schema => Object.assign(schema.properties, {notes: {type: 'string'}}), '.notes: no longer null'],
	])('detect breaking change %#', (narrowSchema, expectedBreakingChange) => {
		const schema = buildPublishedSchema('result');
		narrowSchema(schema);
		expect(findBreakingChanges(readReleasedJson('result.schema.json'), schema)).toEqual([expectedBreakingChange]);
	});
});
