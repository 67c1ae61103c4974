import {readFileSync} from 'node:fs';
import {expect, test} from 'vitest';
import {parse as parseYaml} from 'yaml';
import {loadScenario} from '../../source/scenario/load.ts';
import {runCli} from '../helpers/cli.js';
import {listReleasedFiles, resolveReleasedPath} from '../helpers/released-files.js';

const readText = file => readFileSync(resolveReleasedPath(file), 'utf8');

async function openResult(file) {
	const {status, stdout} = await runCli(['show', resolveReleasedPath(file), '--json']);
	expect(status).toBe(0);
	return JSON.parse(stdout);
}

/** Keys that hold verdicts or prose, which a later version may change when it recovers a journal. */
const proseKeys = new Set(['verdict', 'status_reason', 'findings', 'method', 'gpu_source', 'detail', 'cure', 'proof']);

const parseMeasurements = json => JSON.parse(json, (key, value) => (proseKeys.has(key) ? undefined : value));

test.each(listReleasedFiles(/(?<!\.schema|-as-shown)\.json$/))('%s opens with every saved value', async file => {
	expect(await openResult(file)).toMatchObject(JSON.parse(readText(file)));
});

test.each(listReleasedFiles(/\.yaml$/))('%s loads with every step and setting', async file => {
	const {name, steps} = parseYaml(readText(file));
	const scenario = await loadScenario(resolveReleasedPath(file), []);
	expect(scenario.name).toBe(name);
	expect(scenario.steps).toMatchObject(steps);
});

test.each(listReleasedFiles(/^killed-.*\.journal$/))('%s recovers the same measurements', async file => {
	const expected = parseMeasurements(readText(file.replace('.json.journal', '.recovered.json')));
	expect(await openResult(file)).toMatchObject(expected);
});
