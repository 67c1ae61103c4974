import {expect, test} from 'vitest';
import {ollama} from '../../source/engines/ollama.ts';
import {responseRules} from '../../source/results/findings/responses.ts';
import {evaluateRules} from '../../source/schema/rule.ts';
import {runCli, startCli} from '../helpers/cli.js';
import {readResult, runLoop, startTestServer} from '../helpers/loop.js';
import {createChunk} from '../helpers/mock-server.js';
import {startTestSimulator} from '../helpers/simulator.js';
import {getWarningCodes} from '../helpers/step.js';
import {waitUntil} from '../helpers/virtual-clock.js';

const findClaim = (result, claimId) => result.claims.find(({id}) => id === claimId);

/** Starts a server whose responses have the `content` and `model` that `describeResponse` returns for their index. */
const startResponder = describeResponse =>
	startTestServer({
		reply(call) {
			const {content = 'Done.', model = 'mock'} = describeResponse(call.index);
			call.send(createChunk({content}, null, {model}));
			call.finish({usage: {...call.usage(), completion_tokens: call.maxTokens}});
		},
	});

test('a loop with forced output fails for corrupt text, and saves none of it', async () => {
	const simulator = await startTestSimulator({corrupt_when: ['cached'], corruption: 'tokenizer_markers'});
	const {result} = await runLoop(simulator, {step: {output_tokens: 16}});
	expect(findClaim(result, 'text')).toMatchObject({status: 'fail', observed: 2, total: 3});
	expect(result.requests.at(-1).text_defects).toEqual(['tokenizer_markers']);
	expect(JSON.stringify(result)).not.toContain('Ġ');
});

test('reasoning markup in the content is a warning that names the parser', async () => {
	const {status, result} = await runLoop(await startResponder(() => ({content: '<think>Hm.</think>Done.'})));
	expect([status, findClaim(result, 'text').status]).toEqual([0, 'warning']);
	expect(findClaim(result, 'text').fix).toContain('reasoning parser');
});

test('a constant model name may be an alias, and a varying one is a warning', async () => {
	const aliased = await runLoop(await startResponder(() => ({model: '/home/ana/weights.gguf'})));
	expect(aliased.result.requests[0].response_model).toBe('weights.gguf');
	expect(getWarningCodes(aliased.result)).not.toContain('model_varies');
	const {result} = await runLoop(await startResponder(index => ({model: index === 2 ? 'small' : 'mock'})));
	expect(result.claims).toContainEqual(
		expect.objectContaining({id: 'server', status: 'warning', detail: expect.stringContaining('mock (2), small (1)')}),
	);
});

test('the tap counts degenerate responses without saving their text', async () => {
	const simulator = await startTestSimulator({corrupt_when: ['cached'], corruption: 'mixed_scripts'});
	const tap = startCli(['tap', '--url', simulator.url, '--port', '0', '--out', 'tap.json']);
	await waitUntil(() => tap.output.stdout.includes('\n'));
	const body = JSON.stringify({messages: [{role: 'user', content: 'Describe the build. '.repeat(50)}]});
	for (let index = 0; index < 3; index++)
		await (await fetch(`${tap.output.stdout.split('\n')[0]}/v1/chat/completions`, {method: 'POST', body})).text();
	tap.signal('SIGINT');
	const {cwd} = await tap.done;
	const result = readResult(`${cwd}/tap.json`);
	expect(findClaim(result, 'text')).toMatchObject({status: 'fail', observed: 2, total: 3});
	expect(JSON.stringify(result)).not.toContain('函数');
	expect((await runCli(['show', 'tap.json'], {cwd})).stdout).toContain('mixed-script noise');
});

test.each([
	[600, [['warning', '40% of the model is on the CPU, which slows every token.']]],
	[0, [['info', 'All of the model is on the CPU, which slows every token.']]],
	[1000, []],
])('Ollama with %i of 1,000 bytes in VRAM', async (size_vram, expected) => {
	const http = {address: {root: ''}, get: async () => ({json: {models: [{model: 'coder', size: 1000, size_vram}]}})};
	const server = await ollama.fetchServerInfo({http, model: 'coder'});
	const findings = evaluateRules(responseRules, {result: {server, requests: [], integrity: []}, advice: ollama.advice});
	expect(findings.map(({severity, message}) => [severity, message])).toEqual(expected);
});
