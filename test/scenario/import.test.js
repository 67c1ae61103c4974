import {spawnSync} from 'node:child_process';
import {existsSync, mkdirSync, readFileSync, writeFileSync} from 'node:fs';
import {dirname, join} from 'node:path';
import {gzipSync} from 'node:zlib';
import * as fc from 'fast-check';
import {describe, expect, test} from 'vitest';
import {limits} from '../../source/base/limits.ts';
import {loadScenario} from '../../source/scenario/load.ts';
import {findTraceFiles} from '../../source/scenario/traces/files.ts';
import {readTraces} from '../../source/scenario/traces/read.ts';
import {splitLines, splitObjects} from '../../source/scenario/traces/split.ts';
import {serializeScenario} from '../../source/scenario/traces/write.ts';
import {createTempDirectory, runCli} from '../helpers/cli.js';

const toJsonLines = entries => entries.map(entry => `${JSON.stringify(entry)}\n`).join('');
const formatTimestamp = seconds => new Date(Date.UTC(2026, 0, 5) + seconds * 1000).toISOString();

function createDirectoryWithFiles(files) {
	const directory = createTempDirectory();
	for (const [name, content] of Object.entries(files)) {
		mkdirSync(dirname(join(directory, name)), {recursive: true});
		writeFileSync(join(directory, name), Array.isArray(content) ? toJsonLines(content) : content);
	}
	return directory;
}

/** Imports the file `name` (by default all `files`), and verifies that the output loads as a scenario. */
async function importTraces(files, name = '.') {
	const directory = createDirectoryWithFiles(files);
	const {bytes, summary} = serializeScenario(await readTraces(await findTraceFiles([join(directory, name)])));
	writeFileSync(join(directory, 'out.yaml'), bytes);
	const [{trace}] = (await loadScenario(join(directory, 'out.yaml'))).steps;
	return {trace, summary};
}

const createTraceRow = (thread, context_tokens, output_tokens, extraFields) => ({
	thread,
	context_tokens,
	output_tokens,
	...extraFields,
});

const createUserEntry = (time_s, extraFields) => ({
	type: 'user',
	timestamp: formatTimestamp(time_s),
	message: {content: 'secret {"é"'},
	...extraFields,
});
const createAssistantEntry = (time_s, id, prompt, output_tokens, extraFields) => ({
	type: 'assistant',
	timestamp: formatTimestamp(time_s),
	message: {
		id,
		usage: {input_tokens: 3, cache_creation_input_tokens: 7, cache_read_input_tokens: prompt - 10, output_tokens},
	},
	...extraFields,
});
/** Each entry's parent is the previous entry, unless it sets `parentUuid`. */
const buildSession = (entries, commonFields = {}, prefix = commonFields.agentId ?? 'line') =>
	entries.map((entry, index) => ({
		sessionId: 'secret-session',
		cwd: '/home/secret',
		uuid: `${prefix}${index}`,
		parentUuid: index > 0 ? `${prefix}${index - 1}` : null,
		...commonFields,
		...entry,
	}));
const buildSubagentSession = (agentId, entries, commonFields) =>
	buildSession(entries, {isSidechain: true, agentId, ...commonFields});
const twoTurns = buildSession([
	createUserEntry(0),
	createAssistantEntry(2, 'a', 1000, 1),
	createAssistantEntry(4, 'a', 1000, 140),
	createUserEntry(9),
	createAssistantEntry(11, 'b', 1500, 20),
]);

describe('Claude Code', () => {
	test('a message on several lines is one request, and synthetic ones are none', async () => {
		const synthetic = createAssistantEntry(12, 'c', 50, 5);
		synthetic.message.model = '<synthetic>';
		const {trace} = await importTraces({'s.jsonl': [{type: 'mode'}, {type: 'summary'}, ...twoTurns, synthetic]});
		expect(trace).toEqual([createTraceRow(0, 1000, 140), createTraceRow(0, 1500, 20, {pause_s: 5})]);
	});

	describe('a response whose usage is a sum over iterations', () => {
		const createIteration = (type, promptTokens, outputTokens) => ({
			type,
			...createAssistantEntry(0, '', promptTokens, outputTokens).message.usage,
		});
		function createSummedResponse(iterations) {
			const entry = createAssistantEntry(9, 'b', 4500, 40);
			entry.message.usage.iterations = iterations;
			return entry;
		}
		const summed = createSummedResponse([
			createIteration('message', 2000, 10),
			createIteration('advisor_message', 2100, 700),
			createIteration('message', 2500, 30),
		]);
		const importResponse = lines =>
			importTraces({
				's.jsonl': buildSession([
					createUserEntry(0),
					createAssistantEntry(2, 'a', 1000, 9),
					createUserEntry(3),
					...lines,
					createUserEntry(10),
					createAssistantEntry(12, 'c', 2600, 9),
				]),
			});

		test.each([
			['one line', [summed]],
			['repeated lines', [summed, summed]],
			['a placeholder line first', [createAssistantEntry(4, 'b', 2000, 1), summed]],
			[
				'lines that have only the sum',
				[createAssistantEntry(4, 'b', 4500, 40), summed, createAssistantEntry(9, 'b', 4500, 40)],
			],
		])('becomes one request per iteration of the main model, with %s', async (_, lines) => {
			expect(await importResponse(lines)).toMatchObject({
				trace: [
					createTraceRow(0, 1000, 9),
					createTraceRow(0, 2000, 10, {pause_s: 1}),
					createTraceRow(0, 2500, 30),
					createTraceRow(0, 2600, 9, {pause_s: 1}),
				],
				summary: {notes: []},
			});
		});

		test('restarts the prefix after a compaction iteration', async () => {
			const iterations = [createIteration('compaction', 9000, 300), createIteration('message', 2500, 30)];
			const {trace} = await importResponse([createSummedResponse(iterations)]);
			expect(trace.slice(1, 3)).toEqual([
				createTraceRow(0, 9000, 300, {pause_s: 1}),
				createTraceRow(0, 2500, 30, {parent: 0}),
			]);
		});
	});

	test('a rewind goes back to the earlier prefix, and compaction restarts it', async () => {
		const lines = [
			...[
				createUserEntry(0),
				createAssistantEntry(1, 'a', 1000, 9),
				createUserEntry(1),
				createAssistantEntry(2, 'b', 2000, 9),
			],
			...[createUserEntry(2, {parentUuid: 'line1'}), createAssistantEntry(3, 'c', 1900, 9)],
			{type: 'system', subtype: 'compact_boundary', timestamp: formatTimestamp(4), parentUuid: null},
			...[
				createUserEntry(4, {isCompactSummary: true}),
				createAssistantEntry(3, 'c', 1900, 9),
				createUserEntry(5),
				createAssistantEntry(6, 'd', 1200, 9),
			],
		];
		expect((await importTraces({'s.jsonl': buildSession(lines)})).trace.map(({parent}) => parent)).toEqual([
			undefined,
			undefined,
			1,
			0,
		]);
	});

	test("a session's subagents are found, run concurrently, and are waited for once", async () => {
		const {trace, summary} = await importTraces(
			{
				's.jsonl': buildSession([
					createUserEntry(0),
					createAssistantEntry(2, 'a', 9000, 50),
					createUserEntry(31),
					createAssistantEntry(33, 'b', 9500, 20),
				]),
				'agent-x.jsonl': buildSubagentSession('x', [
					createAssistantEntry(2, 'a', 9000, 50),
					createUserEntry(3),
					createAssistantEntry(10, 'x1', 400, 5),
					createUserEntry(12),
					createAssistantEntry(30, 'x2', 600, 5),
				]),
				's/subagents/deep/agent-y.jsonl': buildSubagentSession('y', [
					createUserEntry(4),
					createAssistantEntry(11, 'y1', 500, 5),
				]),
				'agent-z.jsonl': buildSubagentSession('z', [createUserEntry(4), createAssistantEntry(9, 'z1', 700, 5)], {
					sessionId: 'another',
				}),
			},
			's.jsonl',
		);
		expect(trace).toEqual([
			createTraceRow(0, 9000, 50),
			createTraceRow(1, 400, 5, {after: 1, pause_s: 1}),
			createTraceRow(2, 500, 5, {after: 1, pause_s: 2}),
			createTraceRow(1, 600, 5, {pause_s: 2}),
			createTraceRow(0, 9500, 20, {after: 4, pause_s: 1}),
		]);
		expect(summary).toMatchObject({files: 3, threads: 3, output_tokens: 85});
	});

	test('inline sidechains without an agentId are distinguished', async () => {
		const buildSidechain = (name, size) =>
			buildSession(
				[
					createUserEntry(1),
					createAssistantEntry(2, `${name}1`, size, 5),
					createUserEntry(3),
					createAssistantEntry(4, `${name}2`, size + 1, 5),
				],
				{isSidechain: true},
				name,
			);
		const [firstSidechain, secondSidechain] = [buildSidechain('p', 300), buildSidechain('q', 700)];
		const {trace} = await importTraces({
			's.jsonl': firstSidechain.flatMap((line, index) => [line, secondSidechain[index]]),
		});
		expect(trace.map(({thread, context_tokens}) => `${thread}:${context_tokens}`)).toEqual([
			'0:300',
			'1:700',
			'0:301',
			'1:701',
		]);
	});

	const overrideUsage = (line, createUsage) => ({
		...line,
		message: {...line.message, usage: {...line.message.usage, ...createUsage}},
	});
	const createCacheMissEntry = (time_s, id, prompt) =>
		overrideUsage(createAssistantEntry(time_s, id, prompt, 9), {
			cache_read_input_tokens: 200,
			cache_creation_input_tokens: prompt - 203,
		});

	test.each([
		['is marked', [{type: 'system', subtype: 'microcompact_boundary'}], 1100],
		['shows only in a shorter prompt', [], 700],
	])("a rewrite that %s uses the provider's cached token count as its prefix", async (_, boundaryEntries, prompt) => {
		const lines = [
			createUserEntry(0),
			createAssistantEntry(1, 'a', 1000, 9),
			createUserEntry(2),
			...boundaryEntries,
			createCacheMissEntry(3, 'b', prompt),
			createUserEntry(4),
			createAssistantEntry(5, 'c', 1200, 9),
		];
		const {trace, summary} = await importTraces({'s.jsonl': buildSession(lines)});
		expect(trace.map(({prefix_tokens}) => prefix_tokens)).toEqual([undefined, 200, undefined]);
		expect(summary.notes).toEqual([expect.stringContaining('rewritten before 1 request')]);
	});

	describe('a subagent that the session references', () => {
		const subagentEntries = [
			createUserEntry(3),
			createAssistantEntry(5, 'x1', 400, 5),
			createUserEntry(6),
			createAssistantEntry(8, 'x2', 600, 5),
			createUserEntry(9),
			createAssistantEntry(12, 'x3', 700, 30),
		];
		const progress = subagentEntries
			.slice(0, -1)
			.map(message => ({type: 'progress', data: {type: 'agent_progress', agentId: 'x', message}}));
		const result = createUserEntry(12, {toolUseResult: {agentId: 'x', usage: subagentEntries.at(-1).message.usage}});
		const buildMainSession = lines =>
			buildSession([
				createUserEntry(0),
				createAssistantEntry(2, 'a', 9000, 50),
				...lines,
				result,
				createAssistantEntry(14, 'b', 9500, 20),
			]);

		test('gives the same requests with its file and without', async () => {
			const importWithFile = await importTraces({
				's.jsonl': buildMainSession(progress),
				'agent-x.jsonl': buildSubagentSession('x', subagentEntries),
			});
			const importWithoutFile = await importTraces({'s.jsonl': buildMainSession(progress)});
			expect(importWithFile.trace.map(({context_tokens}) => context_tokens)).toEqual([9000, 400, 600, 700, 9500]);
			expect(importWithoutFile.trace).toEqual(importWithFile.trace);
			expect([importWithFile.summary.notes, importWithoutFile.summary.notes]).toEqual([
				[],
				[expect.stringContaining('progress lines')],
			]);
		});

		test('is reported if none of its requests were recorded', async () => {
			expect((await importTraces({'s.jsonl': buildMainSession([])})).summary.notes).toEqual([
				expect.stringContaining('1 subagent are missing'),
			]);
		});
	});

	test('responses that share one id are distinguished', async () => {
		const lines = [
			createUserEntry(0),
			createAssistantEntry(1, 'same', 1000, 9),
			createUserEntry(2),
			createAssistantEntry(3, 'same', 1200, 8),
		];
		expect((await importTraces({'s.jsonl': buildSession(lines)})).trace).toEqual([
			createTraceRow(0, 1000, 9),
			createTraceRow(0, 1200, 8, {pause_s: 1}),
		]);
	});

	const longEntry = createAssistantEntry(21, 'c', 1600, 8);
	longEntry.message.content = [{type: 'text', text: 'word '.repeat(200)}];
	test.each([
		['no recorded prompt size', [{type: 'assistant', message: {id: 'c'}}]],
		['only a placeholder', [longEntry]],
		['missed most of a prompt', [createCacheMissEntry(21, 'c', 1600)]],
		['wrote the summary is missing', [{type: 'system', subtype: 'compact_boundary'}]],
	])('notes "%s"', async (note, lines) => {
		const {summary} = await importTraces({'s.jsonl': buildSession([...twoTurns, createUserEntry(20), ...lines])});
		expect(summary.notes).toEqual([expect.stringContaining(note)]);
	});

	test('a resumed session counts its copied history once, and follows it', async () => {
		const resumedSession = buildSession(
			[...twoTurns, createUserEntry(500), createAssistantEntry(502, 'c', 1800, 7)],
			{},
		).map(line => ({
			...line,
			sessionId: 'next',
		}));
		const {trace, summary} = await importTraces({'a.jsonl': twoTurns, 'b.jsonl': resumedSession});
		expect(trace.slice(2)).toEqual([createTraceRow(1, 1800, 7, {parent: 2, after: 2, pause_s: 489})]);
		expect(summary.capped_pauses).toBe(1);
	});
});

describe('Codex', () => {
	const createRolloutLine = (time_s, type, payload) => ({timestamp: formatTimestamp(time_s), type, payload});
	const createResponseItem = (time_s, type) => createRolloutLine(time_s, 'response_item', {type});
	const createUsage = (input_tokens, output_tokens) => ({input_tokens, cached_input_tokens: 64, output_tokens});
	const createTokenCountEvent = (time_s, totalUsage, lastUsage) =>
		createRolloutLine(time_s, 'event_msg', {
			type: 'token_count',
			info: totalUsage && {total_token_usage: totalUsage, last_token_usage: lastUsage},
		});
	const initialLines = [
		createRolloutLine(0, 'session_meta', {id: 'main'}),
		createRolloutLine(0, 'event_msg', {type: 'user_message'}),
		createTokenCountEvent(1, null),
		createResponseItem(3, 'function_call'),
		createResponseItem(7, 'function_call_output'),
		createTokenCountEvent(7, createUsage(7000, 200), createUsage(7000, 200)),
	];

	test('repeats and estimates are skipped, totals are subtracted, and compaction restarts the prefix', async () => {
		const {trace} = await importTraces({
			'r.jsonl': [
				...initialLines,
				createTokenCountEvent(8, createUsage(7000, 200), createUsage(7000, 200)),
				createResponseItem(9, 'reasoning'),
				createTokenCountEvent(10, createUsage(14_500, 230)),
				createRolloutLine(11, 'compacted', {message: 'secret'}),
				createTokenCountEvent(11, {...createUsage(14_500, 230), total_tokens: 5}, createUsage(0, 0)),
				createRolloutLine(12, 'event_msg', {type: 'user_message'}),
				createTokenCountEvent(14, createUsage(17_500, 240), createUsage(3000, 10)),
			],
		});
		expect(trace).toEqual([
			createTraceRow(0, 7000, 200),
			createTraceRow(0, 7500, 30, {pause_s: 4}),
			createTraceRow(0, 3000, 10, {parent: 0, pause_s: 3}),
		]);
	});

	const createEventLine = (time_s, type, extraFields) => createRolloutLine(time_s, 'event_msg', {type, ...extraFields});
	const createUsageRecord = (time_s, sizes) => createRolloutLine(time_s, 'token_usage_record', {usage: sizes});

	describe('a thread that continues in another rollout', () => {
		/** Each turn takes two ordinals, after the one of `session_meta`. */
		function createRollout(start_s, firstOrdinal, promptSizes, meta = {}) {
			const history_base = firstOrdinal > 0 ? {end_ordinal_exclusive: firstOrdinal} : undefined;
			const turns = promptSizes.flatMap((size, index) => [
				createEventLine(start_s + 2 * index, 'task_started'),
				createUsageRecord(start_s + 2 * index + 1, createUsage(size, 10)),
			]);
			const entries = [createRolloutLine(start_s, 'session_meta', {id: 'main', history_base, ...meta}), ...turns];
			return entries.map((entry, index) => ({...entry, ordinal: firstOrdinal + index}));
		}
		const original = createRollout(0, 0, [1000, 2000, 3000]);
		const firstRewind = createRollout(10, 5, [2100, 2200]);
		const secondRewind = createRollout(20, 8, [2150]);
		const thirdRewind = createRollout(30, 3, [1100]);
		const rollouts = [original, firstRewind, secondRewind, thirdRewind];
		const toFiles = list => Object.fromEntries(list.map((entries, index) => [`${index}.jsonl`, entries]));

		test.each([
			['in order', toFiles(rollouts)],
			['in reverse order', toFiles(rollouts.toReversed())],
			['twice', toFiles([...rollouts, ...rollouts])],
			['concatenated', toFiles([rollouts.flat()])],
		])('has the retained history as its prefix, with the files read %s', async (_, files) => {
			const {trace} = await importTraces(files);
			expect(trace.map(({parent}) => parent)).toEqual([undefined, undefined, undefined, 2, undefined, 4, 1]);
		});

		test('has the prefix of its origin when it is a fork', async () => {
			const fork = createRollout(10, 5, [2100], {id: 'fork', forked_from_id: 'main'});
			expect((await importTraces(toFiles([fork, original]))).trace[3]).toMatchObject({thread: 1, parent: 2});
		});

		test('has no prefix when the retained history ends in a compaction', async () => {
			const compacted = [...original, {...createRolloutLine(6, 'compacted', {message: 'summary'}), ordinal: 7}];
			expect((await importTraces(toFiles([compacted, createRollout(10, 8, [3100])]))).trace[3].parent).toBe(0);
		});

		test('gets a note when the earlier rollout is not imported', async () => {
			expect((await importTraces(toFiles([firstRewind]))).summary.notes).toEqual([
				expect.stringContaining('earlier rollout'),
			]);
		});
	});

	test('newer rollouts keep user pauses, and a request without a token count event', async () => {
		const {trace, summary} = await importTraces({
			'r.jsonl': [
				...initialLines,
				...[
					createResponseItem(8, 'reasoning'),
					createUsageRecord(8, createUsage(7500, 30)),
					createTokenCountEvent(8, createUsage(14_500, 230), createUsage(7500, 30)),
				],
				createEventLine(17, 'item_completed', {item: {type: 'UserMessage'}}),
				...[
					createResponseItem(18, 'reasoning'),
					createUsageRecord(18, createUsage(8000, 20)),
					createEventLine(18, 'task_complete'),
				],
				createEventLine(25, 'task_started'),
				...[
					createResponseItem(26, 'reasoning'),
					createUsageRecord(26, createUsage(5000, 4)),
					createTokenCountEvent(26, createUsage(27_500, 254), createUsage(5000, 4)),
				],
			],
		});
		expect(trace.slice(1)).toEqual([
			createTraceRow(0, 7500, 30, {pause_s: 4}),
			createTraceRow(0, 8000, 20, {pause_s: 9}),
			createTraceRow(0, 5000, 4, {prefix_tokens: 64, pause_s: 7}),
		]);
		expect(summary.notes).toEqual([expect.stringContaining('rewritten')]);
	});

	test("a summary request of any length uses the provider's cached token count as its prefix", async () => {
		const summary = createRolloutLine(9, 'token_usage_record', {response_id: 'r', usage: createUsage(7100, 50)});
		const {trace} = await importTraces({
			'r.jsonl': [...initialLines, summary, createRolloutLine(9, 'compacted', {compaction_response_id: 'r'})],
		});
		expect(trace[1].prefix_tokens).toBe(64);
	});

	test('rollouts concatenated in one file stay separate, and a duplicate counts once', async () => {
		const otherRollout = [createRolloutLine(0, 'session_meta', {id: 'other'}), ...initialLines.slice(1)];
		const {trace} = await importTraces({'all.jsonl': [...initialLines, ...otherRollout], 'copy.jsonl': initialLines});
		expect(trace).toEqual([createTraceRow(0, 7000, 200), createTraceRow(1, 7000, 200)]);
	});

	test("a subagent's first request is kept, however quick", async () => {
		const meta = {id: 'child', source: {subagent: {thread_spawn: {parent_thread_id: 'main'}}}};
		const childRollout = [
			createRolloutLine(5, 'session_meta', meta),
			createEventLine(5, 'user_message'),
			createTokenCountEvent(5.5, createUsage(900, 4), createUsage(900, 4)),
		];
		expect((await importTraces({'a.jsonl': childRollout, 'b.jsonl': initialLines})).trace).toHaveLength(2);
	});

	test.each([
		['7,500 more prompt tokens', [createTokenCountEvent(9, createUsage(22_500, 240), createUsage(8000, 10))]],
		['1 subagent are missing', [createRolloutLine(9, 'response_item', {type: 'function_call', name: 'spawn_agent'})]],
		['no recorded prompt size', [createResponseItem(9, 'reasoning'), createEventLine(10, 'turn_aborted')]],
	])('notes "%s"', async (note, lines) => {
		expect((await importTraces({'r.jsonl': [...initialLines, ...lines]})).summary.notes).toEqual([
			expect.stringContaining(note),
		]);
	});

	test("a subagent's copy of its parent's history is skipped", async () => {
		const childRollout = [
			createRolloutLine(5, 'session_meta', {
				id: 'child',
				source: {subagent: {thread_spawn: {parent_thread_id: 'main'}}},
			}),
			...initialLines.map(parentEntry => ({...parentEntry, timestamp: formatTimestamp(5.2)})),
			createTokenCountEvent(9, createUsage(14_300, 240), createUsage(7300, 40)),
		];
		const {trace} = await importTraces({'a-child.jsonl': childRollout, 'b-main.jsonl': initialLines});
		expect(trace).toEqual([createTraceRow(0, 7000, 200), createTraceRow(1, 7300, 40, {after: 1, pause_s: 2.2})]);
	});
});

describe('Mooncake', () => {
	const createArrival = (timestamp, input_length, hash_ids) => ({timestamp, input_length, output_length: 6, hash_ids});

	test('arrivals count from 0, and a request continues the one whose last full block it holds', async () => {
		const lines = [
			createArrival(500, 1100, [0, 1, 2]),
			createArrival(500, 900, [0, 2 ** 40]),
			createArrival(9500, 1700, [0, 1, 3, 4]),
		];
		expect((await importTraces({'m.jsonl': lines})).trace).toEqual([
			createTraceRow(0, 1100, 6, {at_s: 0}),
			createTraceRow(1, 900, 6, {parent: 1, prefix_tokens: 512, at_s: 0}),
			createTraceRow(0, 1700, 6, {prefix_tokens: 1024, at_s: 9}),
		]);
	});

	test('lines out of order keep their arrival times', async () => {
		const {trace, summary} = await importTraces({
			'm.jsonl': [createArrival(50_000, 600, [0, 1]), createArrival(1000, 700, [0, 2])],
		});
		expect(trace.map(({at_s}) => at_s)).toEqual([49, 0]);
		expect(summary.capped_pauses).toBe(1);
	});

	test('any two requests share exactly the blocks given by their hash ids', async () => {
		const branches = fc.array(fc.array(fc.nat(1), {minLength: 1, maxLength: 5}), {minLength: 1, maxLength: 12});
		const getCommonPrefixLength = (first, second) =>
			[...first, Number.NaN].findIndex((block, index) => block !== second[index]);
		const property = fc.property(branches, async paths => {
			const ids = paths.map(path =>
				path.map((_, depth) => Number.parseInt(`1${path.slice(0, depth + 1).join('')}`, 2)),
			);
			const {trace} = await importTraces({'m.jsonl': ids.map(blocks => createArrival(0, blocks.length * 512, blocks))});
			const prompts = [];
			for (const [index, {thread, parent, prefix_tokens, context_tokens}] of trace.entries()) {
				const parentRowNumber =
					parent ?? trace.slice(0, index).findLastIndex(previousRow => previousRow.thread === thread) + 1;
				const prefix = (prompts[parentRowNumber - 1] ?? []).slice(0, (prefix_tokens ?? context_tokens) / 512);
				prompts.push(ids[index].map((_, depth) => prefix[depth] ?? index));
				expect(prompts.map(prompt => getCommonPrefixLength(prompt, prompts[index]))).toEqual(
					ids.slice(0, index + 1).map(otherIds => getCommonPrefixLength(otherIds, ids[index])),
				);
			}
		});
		await fc.assert(property, {seed: 1, numRuns: 40});
	});

	test.each([
		[createArrival(5, -1, []), 'line 2: input_length must be a number from 0'],
		[createArrival(5, 20_000_000, []), 'line 2: a request can have at most 16,000,000 tokens in'],
		[createArrival(5, 64, [1, 2, 3, 4]), 'too many for 64 tokens in blocks of 512'],
		[createAssistantEntry(0, 'a', 100, 5), 'no clock in common'],
	])('rejects %j', async (line, message) => {
		await expect(importTraces({'m.jsonl': [createArrival(5, 100, [0]), line]})).rejects.toThrow(message);
	});
});

describe('WEKA', () => {
	const createWekaRequest = (t, size, hash_ids, extraFields) => ({
		t,
		type: 's',
		in: size,
		out: 20,
		hash_ids,
		api_time: 2,
		...extraFields,
	});
	const requests = [
		createWekaRequest(0, 130, [1, 2]),
		{
			t: 3,
			type: 'subagent',
			requests: [createWekaRequest(0, 100, [1]), createWekaRequest(6, 140, [1, 7], {type: 'n', out: 0})],
		},
		createWekaRequest(12, 200, [1, 2, 3], {think_time: 10}),
		createWekaRequest(20, 70, [9], {think_time: 5}),
	];
	const expected = [
		createTraceRow(0, 130, 20),
		createTraceRow(1, 100, 20, {parent: 1, prefix_tokens: 64, after: 1, pause_s: 1}),
		createTraceRow(1, 140, 0, {parent: 1, prefix_tokens: 64, pause_s: 4}),
		createTraceRow(0, 200, 20, {prefix_tokens: 128, after: 3, pause_s: 1}),
		createTraceRow(0, 70, 20, {parent: 0, pause_s: 5}),
	];
	const buildWekaFile = (scope, indent) =>
		JSON.stringify({id: 'a "}', hash_id_scope: scope, totals: {in: {a: 1}}, requests, block_size: 64}, null, indent);

	test.each([0, 2])("a subagent's time is not counted twice, with an indent of %i", async indent => {
		expect((await importTraces({'w.json': buildWekaFile('local', indent)})).trace).toEqual(expected);
	});

	test.each([
		['local', createTraceRow(2, 130, 20, {after: 5})],
		['global', createTraceRow(2, 130, 20, {after: 5, parent: 1, prefix_tokens: 128})],
	])('files follow each other, with %s ids', async (scope, expectedSixthRow) => {
		expect((await importTraces({'a.json': buildWekaFile(scope), 'b.json': buildWekaFile(scope)})).trace[5]).toEqual(
			expectedSixthRow,
		);
	});

	test('subagents that outlast their parent share prefixes in order of time', async () => {
		const createSubagentEntry = (...subagentRequests) => ({t: 0, type: 'subagent', requests: subagentRequests});
		const requests = [
			createSubagentEntry(createWekaRequest(50, 150, [1, 2])),
			createSubagentEntry(createWekaRequest(30, 130, [1, 2])),
			createWekaRequest(10, 70, [1]),
		];
		const {trace} = await importTraces({'w.json': JSON.stringify({block_size: 64, requests})});
		expect(trace).toMatchObject([
			{context_tokens: 70},
			{context_tokens: 130, parent: 1, prefix_tokens: 64},
			{context_tokens: 150, parent: 2, prefix_tokens: 128},
		]);
	});

	test('a subagent with absolute timestamps gives the same trace', async () => {
		const absoluteTimeRequests = requests.map(entry =>
			entry.requests
				? {
						...entry,
						requests: entry.requests.map(subagentRequest => ({...subagentRequest, t: entry.t + subagentRequest.t})),
					}
				: entry,
		);
		expect(
			(await importTraces({'w.json': JSON.stringify({block_size: 64, requests: absoluteTimeRequests})})).trace,
		).toEqual(expected);
	});

	test('a truncated file keeps its complete requests', async () => {
		const {trace, summary} = await importTraces({'w.json': buildWekaFile('local').slice(0, -30)});
		expect(trace).toEqual(expected.slice(0, 4));
		expect(summary.notes[0]).toContain('half-written');
	});
});

describe('files', () => {
	const text = toJsonLines(twoTurns);
	const expected = [createTraceRow(0, 1000, 140), createTraceRow(0, 1500, 20, {pause_s: 5})];

	/** Builds a zstd frame with one raw (uncompressed) block. */
	function buildZstdFrame(content) {
		const header = Buffer.from('28b52ffd0058000000', 'hex');
		header.writeUIntLE(Buffer.byteLength(content) * 8 + 1, 6, 3);
		return Buffer.concat([header, Buffer.from(content)]);
	}

	test.each([
		['s.jsonl.gz', gzipSync(text)],
		['s.jsonl.zst', Buffer.concat([buildZstdFrame(text.slice(0, 99)), buildZstdFrame(text.slice(99))])],
		['utf-16.jsonl', Buffer.from(`\ufeff${text}`, 'utf16le')],
		['indented.json', twoTurns.map(entry => JSON.stringify(entry, null, 2)).join('\n')],
	])('%s is read from a directory', async (name, content) => {
		expect(await importTraces({[name]: content})).toMatchObject({trace: expected, summary: {notes: []}});
	});

	test("a compressed session includes its subagents' compressed files", async () => {
		const compressedSubagentFile = gzipSync(
			toJsonLines(buildSubagentSession('x', [createUserEntry(5), createAssistantEntry(6, 'x1', 400, 5)])),
		);
		const files = {'s.jsonl.gz': gzipSync(text), 's/subagents/agent-x.jsonl.gz': compressedSubagentFile};
		expect((await importTraces(files, 's.jsonl.gz')).summary).toMatchObject({requests: 3, files: 2});
	});

	test.each([
		['old.jsonl.xz', 'packed', 'in a directory, only .jsonl'],
		['s.jsonl.gz', gzipSync(text), 'the decompressed file of the same name'],
		['cut.jsonl.gz', gzipSync(text).subarray(0, 40), 'gzip data is damaged'],
		['cut.jsonl.zst', buildZstdFrame(text).subarray(0, 40), 'zstd data is damaged'],
		['._s.jsonl', Buffer.alloc(20), 'is not text'],
	])('%s is reported, and the rest of its directory is read', async (name, content, note) => {
		const {trace, summary} = await importTraces({'s.jsonl': text, [name]: content});
		expect(trace).toEqual(expected);
		expect(summary.notes[0]).toContain(name);
		expect(summary.notes[0]).toContain(note);
	});

	test.each([
		['between requests', text],
		['alone in its file', ''],
	])('a line over the size limit is reported with the limit, %s', async (_, otherLines) => {
		const oversizedLine = `{"text": "${'x'.repeat(limits.traceEntryBytes)}"}\n`;
		const {trace, summary} = await importTraces({'a.jsonl': oversizedLine + otherLines, 's.jsonl': text});
		expect(trace).toEqual(expected);
		expect(summary.notes[0]).toMatch(/a\.jsonl: skipped 1 line over the limit of 64 MiB, from line 1\./);
	});

	test('- is standard input', () => {
		const outputPath = join(createTempDirectory(), 'out.yaml');
		spawnSync(process.execPath, ['dist/turnscope.cjs', 'import', '-', '--out', outputPath], {input: gzipSync(text)});
		expect(JSON.parse(readFileSync(outputPath, 'utf8')).steps[0].trace).toEqual(expected);
	});
});

test('entries are reassembled for any chunk boundaries', async () => {
	const entries = fc.array(
		fc.record({text: fc.string({unit: fc.constantFrom(...'{}"\\\na')}), inner: fc.record({a: fc.nat()})}),
	);
	const property = fc.property(entries, fc.integer({min: 1, max: 40}), (entries, size) => {
		const parsedEntries = [];
		const addEntry = entry => parsedEntries.push(entry);
		for (const [splitter, text] of [
			[splitLines(addEntry, addEntry), toJsonLines(entries)],
			[splitObjects(() => ({onItem: addEntry, end() {}}), addEntry), JSON.stringify({entries})],
		]) {
			for (let start = 0; start < text.length; start += size) splitter.write(text.slice(start, start + size));
			splitter.end();
			expect(parsedEntries.splice(0)).toEqual(entries);
		}
	});
	await fc.assert(property, {seed: 1});
});

describe('the command', () => {
	const runImport = (content, ...flags) =>
		runCli(['import', 'secret.jsonl', ...flags], {
			cwd: createDirectoryWithFiles({'secret.jsonl': content, 'old.yaml': 'old'}),
		});

	test('a complete last line that is invalid JSON is not reported as half-written', async () => {
		const {stderr} = await runImport(`${toJsonLines(twoTurns)}{"type":"user",}\n`, '--out', 'new.yaml');
		expect(stderr).toBe('secret.jsonl: skipped 1 unreadable line, from line 6.\n');
	});

	test('reads a BOM and CRLF, reports a half-written line, and keeps nothing private', async () => {
		const text = `\ufeff${toJsonLines(twoTurns).replaceAll('\n', '\r\n\r\n')}{"type":"assistant","mess`;
		const {status, stdout, stderr, cwd} = await runImport(text, '--out', 'old.yaml', '--force', '--json');
		expect(status).toBe(0);
		expect(JSON.parse(stdout)).toMatchObject({requests: 2, threads: 1, output_tokens: 160, skipped_lines: 1});
		expect(stderr).toBe('secret.jsonl: skipped the half-written end, line 11.\n');
		const savedText = readFileSync(join(cwd, 'old.yaml'), 'utf8');
		expect(savedText).not.toMatch(/secret|2026|line\d/);
		expect(JSON.parse(savedText).steps).toMatchObject([{kind: 'loop', agents: 1, mode: 'warm'}]);
	});

	test.each([
		[twoTurns, [], 'needs a file to write'],
		[twoTurns, ['--out', 'old.yaml'], 'old.yaml exists'],
		[twoTurns, ['--out', './secret.jsonl', '--force'], 'is a trace to read'],
		[twoTurns, ['gone.jsonl', '--out', 'new.yaml'], 'Cannot read gone.jsonl'],
		[JSON.stringify(twoTurns), ['--out', 'new.yaml'], 'is one JSON list'],
		['a,b\n1,2\n', ['--out', 'new.yaml'], 'No model request is in secret.jsonl'],
		[Buffer.from(toJsonLines(twoTurns), 'utf16le'), ['--out', 'new.yaml'], 'UTF-16'],
	])('rejects bad input %# and writes nothing', async (content, flags, message) => {
		const {status, stderr, cwd} = await runImport(content, ...flags);
		expect([status, stderr]).toEqual([2, expect.stringContaining(message)]);
		expect([existsSync(join(cwd, 'new.yaml')), readFileSync(join(cwd, 'old.yaml'), 'utf8')]).toEqual([false, 'old']);
	});
});
