import {expect, test} from 'vitest';
import {identifyMockServer} from '../helpers/engines.js';
import {runLoop, startTestServer} from '../helpers/loop.js';

const modelDirectory = '/Users/ada/models/coder';
const cachedModelId = 'mlx-community/other-4bit';

/** Mock server settings that return the model list as mlx-lm 0.32 does. */
const createListingSettings = (ids, server = 'BaseHTTP/0.6 Python/3.11.17', fields = {}) => ({
	routes: {
		'/v1/models'({response}) {
			response.writeHead(200, {server, 'access-control-allow-methods': '*', 'access-control-allow-headers': '*'});
			response.end(
				JSON.stringify({object: 'list', data: ids.map(id => ({id, object: 'model', created: 1, ...fields}))}),
			);
		},
	},
});

async function runWithListing(ids, model) {
	const server = await startTestServer(createListingSettings(ids));
	const outcome = await runLoop(server, {args: model ? ['--model', model] : []});
	return {...outcome, asked: [...new Set(server.calls.flatMap(call => call.body?.model ?? []))]};
}

test.each([
	[[cachedModelId, modelDirectory], undefined, 'default_model'],
	[[cachedModelId, modelDirectory], modelDirectory, 'default_model'],
	[[], 'default_model', 'default_model'],
	[[cachedModelId, modelDirectory], cachedModelId, cachedModelId],
])('listing %j, with --model %s, only %s is requested', async (ids, model, name) => {
	const {result, asked: requestedModels} = await runWithListing(ids, model);
	expect(requestedModels).toEqual([name]);
	expect(result.server.engine).toBe('mlx-lm');
	expect(JSON.stringify(result)).not.toContain('/Users/ada');
});

test.each([
	[[cachedModelId], undefined],
	[[cachedModelId, modelDirectory], 'mlx-community/mistyped'],
	[[], 'mlx-community/mistyped'],
])('listing %j, with --model %s, no model is requested, as that could swap the loaded one', async (ids, model) => {
	const {status, stderr, asked: requestedModels} = await runWithListing(ids, model);
	expect({status, asked: requestedModels}).toEqual({status: 2, asked: []});
	expect(stderr).toContain('--model default_model');
});

test('a tap or a watch takes the model that it was started with, also behind nginx', async () => {
	expect((await identifyMockServer(createListingSettings([cachedModelId], 'nginx'))).listing.model).toBe(
		'default_model',
	);
});

test("another server built on Python's http.server is not identified as mlx-lm", async () => {
	expect((await identifyMockServer(createListingSettings(['a'], undefined, {owned_by: 'me'}))).engine.id).toBe(
		'openai',
	);
});
