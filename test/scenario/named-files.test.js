import {writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {expect, test, vi} from 'vitest';
import {loadScenario} from '../../source/scenario/load.ts';
import {createTempDirectory} from '../helpers/cli.js';

const requests = [{timestamp: 0, input_length: 300, output_length: 7}];

/** Loads a one-step scenario. `files` are written to the home directory, and the scenario to another directory. */
function loadTestScenario(buildStep, files) {
	const home = createTempDirectory();
	for (const [name, text] of Object.entries(files)) writeFileSync(join(home, name), text);
	for (const variable of ['HOME', 'USERPROFILE']) vi.stubEnv(variable, home);
	const file = join(createTempDirectory(), 'mine.yaml');
	writeFileSync(file, JSON.stringify({steps: [buildStep(home)]}));
	return loadScenario(file);
}

test.each([
	['loop', 'profile', 'task.csv', 'context_tokens,output_tokens\n300,7\n'],
	['team', 'from', 'task.jsonl', JSON.stringify(requests[0])],
])("a %s's %s may begin with ~", async (kind, key, name, text) => {
	const {steps} = await loadTestScenario(() => ({kind, [key]: `~/${name}`}), {[name]: text});
	expect(steps).toMatchObject([{[key]: name, trace: [{context_tokens: 300, output_tokens: 7}]}]);
});

test('"from" reports why a file gave no requests', async () => {
	const loadPromise = loadTestScenario(home => ({kind: 'team', from: join(home, 'list.jsonl')}), {
		'list.jsonl': JSON.stringify(requests),
	});
	await expect(loadPromise).rejects.toThrow(/is one JSON list.*\n.*holds no client's requests/);
});
