import {readFileSync} from 'node:fs';
import {join} from 'node:path';
import {expect, test} from 'vitest';
import {createRandom} from '../../source/base/random.ts';
import {createTempDirectory, runCli} from '../helpers/cli.js';
import {getFindingCodes, startTestServer} from '../helpers/loop.js';
import {startTestSimulator} from '../helpers/simulator.js';
import {runStep} from '../helpers/step.js';
import {createValueMapper, startToolCallServer, toolCallFormats} from '../helpers/tool-call-server.js';
import {createToolCall, createToolModelHandler} from '../helpers/tool-model.js';

async function runProbes(server, parser_probes = 'all', options = {}) {
	const stepOutcome = await runStep(server, {kind: 'toolcalls', parser_probes}, options);
	const probes = stepOutcome.result.toolcalls[0].parser_probes;
	const getProbeNames = outcome =>
		probes.filter(probeResult => probeResult.outcome === outcome).map(probeResult => probeResult.name);
	return {...stepOutcome, probes, named: getProbeNames};
}

test.each([
	['strips_whitespace', 'whitespace'],
	['stringifies_values', 'value_types'],
	['merges_streamed_calls', 'streamed_parallel'],
	['cuts_at_split_character', 'wide_characters'],
	['buffers_arguments', 'long_argument'],
	['loses_call_in_reasoning', 'call_in_reasoning'],
	['ends_at_marker', 'end_marker'],
	['fails_with_many_tools', 'many_tools'],
	['ignores_required', 'required_choice'],
	['corrupts_on_cache_hit', 'cache_hit'],
])('%s is attributed to the engine by %s alone', async (fault, name) => {
	const {
		named: getProbeNames,
		status,
		result,
	} = await runProbes(await startTestSimulator({speed: 1, reasoning: true, parser_faults: [fault]}));
	expect(getProbeNames('engine_fault')).toEqual([name]);
	expect(getProbeNames('model_fault')).toEqual([]);
	expect(result.findings.filter(({code}) => code === 'parser_fault')).toHaveLength(1);
	expect(status).toBe(1);
});

test.each([
	[{reasoning: true}, []],
	[{}, ['call_in_reasoning']],
	[{slots: 1, reasoning: true}, []],
	[{prefill_tok_s: 200, decode_tok_s: 300, reasoning: true}, []],
	[{prefix_caching: false, reasoning: true}, ['cache_hit']],
	[{window: 2048, reasoning: true, tools_position: 'after_system'}, ['many_tools', 'cache_hit']],
])('a healthy server with %o has no findings', async (settings, expectedUnknown) => {
	const {named: getProbeNames, status, result} = await runProbes(await startTestSimulator({speed: 1, ...settings}));
	expect(getProbeNames('unknown')).toEqual(expectedUnknown);
	expect(getProbeNames('pass')).toHaveLength(10 - expectedUnknown.length);
	expect(result.findings).toEqual([]);
	expect(status).toBe(0);
});

const trimStrings = createValueMapper(value => (typeof value === 'string' ? value.trim() : value));
const stringifyValues = createValueMapper(value => (typeof value === 'string' ? value : JSON.stringify(value)));
const truncateAtMarker = createValueMapper(value =>
	typeof value === 'string' ? value.split('</tool_call>')[0] : value,
);
const stripAccents = createValueMapper(value => (typeof value === 'string' ? value.replace('é', 'e') : value));
const corruptArguments = toolArguments => stripAccents(truncateAtMarker(stringifyValues(trimStrings(toolArguments))));
const verbatimProbeNames = ['whitespace', 'value_types', 'wide_characters', 'end_marker'];

test.each([
	['with logprobs', {}, 'model_fault'],
	['that first quotes the dictation correctly', {preface: 'I will call write_file with '}, 'model_fault'],
	['without logprobs', {logprobs: false}, 'unexplained'],
])('an inaccurate model behind a correct parser fails nothing: %s', async (_, settings, outcome) => {
	const {named: getProbeNames, status} = await runProbes(
		await startToolCallServer({model: corruptArguments, ...settings}),
	);
	expect(getProbeNames(outcome)).toEqual(verbatimProbeNames);
	expect(getProbeNames('engine_fault')).toEqual([]);
	expect(status).toBe(0);
});

test('in the XML format, a trailing newline is distinguished from the one that the format adds', async () => {
	const stripTrailingNewline = createValueMapper(value => (typeof value === 'string' ? value.trimEnd() : value));
	const modelFaultRun = await runProbes(
		await startToolCallServer({format: toolCallFormats.xml, model: stripTrailingNewline}),
		'editing',
	);
	expect(modelFaultRun.probes.map(probeResult => probeResult.outcome)).toEqual(['model_fault', 'pass', 'pass']);
	const parseArguments = toolArguments => stringifyValues(stripTrailingNewline(toolArguments));
	const parserFaultRun = await runProbes(
		await startToolCallServer({format: toolCallFormats.xml, parser: parseArguments}),
		'editing',
	);
	expect(parserFaultRun.named('engine_fault')).toEqual(['whitespace', 'value_types']);
});

test('a call in a format that the parser does not support is attributed to the model', async () => {
	const formatCall = (name, toolArguments) =>
		(name === 'select_lines' ? toolCallFormats.xml : toolCallFormats.json)(name, toolArguments);
	const parseArguments = toolArguments => (toolArguments.ranges ? {} : toolArguments);
	const {probes, status} = await runProbes(
		await startToolCallServer({format: formatCall, parser: parseArguments}),
		'editing',
	);
	expect(probes[1]).toMatchObject({outcome: 'model_fault', detail: expect.stringContaining('another format')});
	expect(status).toBe(0);
});

test('without logprobs, token counts still show a parser that drops text', async () => {
	const {named: getProbeNames, result} = await runProbes(
		await startToolCallServer({parser: corruptArguments, logprobs: false}),
	);
	expect(getProbeNames('engine_fault')).toEqual(['whitespace', 'end_marker']);
	expect(getProbeNames('unexplained')).toEqual(['value_types', 'wide_characters']);
	expect(getFindingCodes(result)).toContain('tool_call_changed');
});

test.each([1, 2, 3, 4])('random model errors are never attributed to the engine (seed %i)', async seed => {
	const random = createRandom(seed);
	const generateArguments = toolArguments => random.pickItem([toolArguments, corruptArguments(toolArguments)]);
	const {named: getProbeNames} = await runProbes(await startToolCallServer({model: generateArguments}));
	expect(getProbeNames('engine_fault')).toEqual([]);
	expect(getProbeNames('pass')).not.toEqual(expect.arrayContaining(verbatimProbeNames));
});

test.each([
	['never calls', () => ({content: 'I have no tools.'}), []],
	[
		'always makes the same call',
		() => ({tool_calls: [createToolCall('get_weather', {city: 'Helsinki'})]}),
		['required_choice'],
	],
])('a model that %s leaves the probes unknown', async (_, buildMessage, expectedPassing) => {
	const {named: getProbeNames} = await runProbes(await startTestServer({reply: createToolModelHandler(buildMessage)}));
	expect(getProbeNames('pass')).toEqual(expectedPassing);
	expect(getProbeNames('unknown')).toHaveLength(10 - expectedPassing.length);
});

test('a model that fails with forty tools is not reported as an engine fault', async () => {
	const {named: getProbeNames, status} = await runProbes(
		await startToolCallServer({model: (toolArguments, {tools}) => tools.length < 40 && toolArguments}),
	);
	expect(getProbeNames('unexplained')).toEqual(['many_tools']);
	expect(status).toBe(0);
});

test.each([
	['refuses required', 400, body => body.tool_choice === 'required', 'required_choice', []],
	['is busy during a probe', 503, body => body.tools?.length === 40, 'many_tools', ['requests']],
])(
	'a server that %s leaves that probe unknown, and fails the run unless the probe provoked it',
	async (_, code, shouldReject, name, failedClaimIds) => {
		const interceptRequest = request =>
			request.body && shouldReject(request.body) && request.json(code, {error: {message: 'Not now'}});
		const {probes, status, result} = await runProbes(await startToolCallServer({before: interceptRequest}));
		expect(probes.find(probeResult => probeResult.name === name)).toMatchObject({
			outcome: 'unknown',
			detail: expect.stringContaining('Not now'),
		});
		expect(result.claims.filter(claim => claim.status === 'fail').map(({id}) => id)).toEqual(failedClaimIds);
		expect(status).toBe(failedClaimIds.length > 0 ? 1 : 0);
	},
);

test('the editing probes are three requests, and under 7 s at 25 tok/s even on one slot', async () => {
	const getRequestLog = async probeSet => {
		const server = await startTestSimulator({
			speed: 1,
			slots: 1,
			prefill_tok_s: 7000,
			decode_tok_s: 25,
			reasoning: true,
		});
		await runProbes(server, probeSet);
		return (await fetch(`${server.url}/log`)).json();
	};
	const probeRequests = (await getRequestLog('editing')).slice((await getRequestLog('none')).length);
	expect(probeRequests).toHaveLength(3);
	expect(probeRequests.reduce((total, entry) => total + entry.e2e_s, 0)).toBeLessThan(7);
});

test.each([1, 2])("with %i slots that the server does not state, no check's time includes a wait", async slots => {
	const server = await startTestSimulator({speed: 1, slots, decode_tok_s: 25, batch_slowdown: 0});
	const {result} = await runStep(server, {kind: 'toolcalls', plain_reply: true});
	const {checks, plain_reply} = result.toolcalls[0];
	for (const check of [...checks, plain_reply]) expect(check.latency_s).toBeLessThan(check.output_tokens / 25 + 0.2);
});

test('a fault fails the gate, and shows in JUnit, the exports and a comparison', async () => {
	const cwd = createTempDirectory();
	const runCheck = async (parser_faults, ...args) =>
		runCli(
			['check', '--set', 'parser_probes=editing', '--url', (await startTestSimulator({parser_faults})).url, ...args],
			{
				cwd,
			},
		);
	const passingCheck = await runCheck([], '--out', 'good.json');
	expect(passingCheck.stdout).toContain('6 tool checks and 3 parser probes passed');
	const failingCheck = await runCheck(['strips_whitespace'], '--out', 'bad.json', '--junit', 'bad.xml');
	expect(failingCheck.stdout).toContain('FAIL: The engine failed 1 of 3 parser probes (whitespace)');
	expect(readFileSync(join(cwd, 'bad.xml'), 'utf8')).toMatch(/name="whitespace"[^>]*>\s*<failure/);
	expect((await runCli(['export', 'bad.json', '--format', 'md'], {cwd})).stdout).toContain('✘ whitespace');
	const comparison = await runCli(['compare', 'good.json', 'bad.json', '--json'], {cwd});
	const row = JSON.parse(comparison.stdout).rows.find(({metric}) => metric === 'probes passed');
	expect(row).toMatchObject({before: 3, after: 2, verdict: 'worse'});
});
