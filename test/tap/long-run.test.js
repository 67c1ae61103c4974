import {readdirSync, readFileSync, statSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {describe, expect, test} from 'vitest';
import {openai} from '../../source/engines/openai.ts';
import {withCompaction} from '../../source/journal/compaction.ts';
import {openJournal} from '../../source/journal/journal.ts';
import {createResultAggregator} from '../../source/results/aggregator.ts';
import {serializeResult} from '../../source/results/store/save.ts';
import {createEmptyRun, emptyRequestRecord} from '../../source/schema/empty.ts';
import {createBodyStore} from '../../source/tap/body-store.ts';
import {createTapCompactor} from '../../source/tap/journal-compactor.ts';
import {createTempDirectory, runCli} from '../helpers/cli.js';

const {schema_version, simulated, label, dimensions, notes, method, server, hardware, software} = createEmptyRun();
const headerFields = {schema_version, simulated, label, dimensions, notes, method, server, hardware, software};
const header = {
	type: 'run',
	...headerFields,
	generated: '2026-01-01T00:00:00Z',
	mode: 'tap',
	scenario: {name: 'tap', steps: []},
	advice: openai.advice,
};

const createMiss = (cause, lost_s) => ({cause, sign: null, where: null, lost_tokens: 500, lost_s, estimated: false});

// Node 20 is slow to copy an object and add keys in one step.
const emptyTapRequest = {...emptyRequestRecord, conversation: null, api: 'chat', miss: null};

/**
 * Models 20 concurrent conversations of 100 turns each. One request in 10 is an eviction miss, and one in 50 a history
 * edit.
 */
function createTapRecord(index, miss = index % 10 === 0 ? createMiss('evicted', 0.5) : null) {
	const request = {
		...emptyTapRequest,
		sent_s: index / 4,
		ttft_s: 1,
		e2e_s: 2,
		prompt_tokens: 1000,
		cached_tokens: 750,
		output_tokens: 10,
		conversation: 1 + (index % 20) + 20 * Math.floor(index / 2000),
		miss: index % 50 === 1 ? createMiss('history_edited', 4) : miss,
	};
	const explanation = request.miss && {description: 'It missed.', cure: 'Mend it.'};
	return {type: 'tap_request', t_s: index / 4 + 2, request, agent: 'pi', model: 'm', explanation};
}

function aggregateRecords(requestCount, createRecord = createTapRecord) {
	const aggregator = createResultAggregator();
	aggregator.add(header);
	for (let index = 0; index < requestCount; index++) aggregator.add(createRecord(index));
	return aggregator;
}

const readViaShow = async path => JSON.parse((await runCli(['show', path, '--json'])).stdout);

describe('a long-running tap', () => {
	test('keeps exact totals and bounded lists over 300,000 requests, and its file opens', async () => {
		const path = join(createTempDirectory(), 'week.json');
		writeFileSync(path, [...serializeResult(aggregateRecords(300_000).getResult())].join(''));
		expect(statSync(path).size).toBeLessThan(15e6);
		const {tap, requests} = await readViaShow(path);
		expect(tap).toMatchObject({requests: 3e5, prompt_tokens: 3e8, hit_rate: 0.75, conversations_seen: 3000});
		expect(tap.causes).toMatchObject([
			{cause: 'history_edited', misses: 6000, lost_s: 24_000},
			{cause: 'evicted', misses: 30_000, lost_s: 15_000, lost_tokens: 15e6},
		]);
		expect(tap.conversations).toHaveLength(2500);
		expect(tap.conversations.every(({requests}) => requests === 100)).toBe(true);
		const downsampledRequests = requests.filter(({sent_s, e2e_s}) => sent_s + e2e_s <= tap.thinned_until_s);
		expect(requests.length - downsampledRequests.length).toBeGreaterThanOrEqual(10_000);
		expect(
			new Set(downsampledRequests.slice(1).map(({sent_s}, index) => sent_s - downsampledRequests[index].sent_s)).size,
		).toBe(1);
		expect(downsampledRequests[0].sent_s).toBe(0);
	});

	test('compacts its journal, which still aggregates to the same result', async () => {
		const directory = createTempDirectory();
		const journal = withCompaction(openJournal({out: join(directory, 'tap.json')}, []), createTapCompactor(7000));
		const requestCount = 14_700;
		journal.append(JSON.stringify(header));
		for (let index = 0; index < requestCount; index++) {
			journal.append(JSON.stringify(createTapRecord(index)));
			// Records are appended while compaction is in progress.
			if (index % 1000 === 500) await journal.waitUntilIdle();
		}
		journal.close();
		const path = join(directory, 'tap.json.journal');
		expect(readdirSync(directory)).toEqual(['tap.json.journal']);
		expect(readFileSync(path, 'utf8').split('\n').length).toBeLessThan(1100);
		const {tap, requests} = aggregateRecords(requestCount).getResult();
		const recovered = await readViaShow(path);
		expect(recovered.tap).toEqual(tap);
		expect(JSON.stringify(recovered.requests)).toBe(JSON.stringify(requests));
	});
});

describe('the tap aggregator', () => {
	test('includes excerpts in snapshots only', () => {
		const aggregator = aggregateRecords(1);
		const excerpt = {shared: 'quokka', before: 'a', after: 'b'};
		aggregator.addExcerpt(excerpt);
		const {live, result} = aggregator.getSnapshot({t_s: 3, phase: null, requests: []});
		expect(live.tap.feed).toMatchObject([{cause: 'evicted', excerpt}]);
		expect(JSON.stringify(result)).not.toContain('quokka');
	});

	test.each([
		['compaction', 60, []],
		['evicted', 0.01, []],
		['evicted', 3, ['cache_miss']],
	])('for %s that cost %d s finds %j', (cause, lost_s, codes) => {
		const {findings} = aggregateRecords(1, () => createTapRecord(0, createMiss(cause, lost_s))).getResult();
		expect(findings.map(({code}) => code)).toEqual(codes);
	});
});

test('two turns of a conversation share the memory of their common prefix', () => {
	const storeBody = createBodyStore();
	const text = Array.from({length: 30_000}, (_, index) => `é${index}`).join();
	const [firstBody, secondBody] = [storeBody(Buffer.from(`${text}]`)), storeBody(Buffer.from(`${text},more]`))];
	expect([String(firstBody), String(secondBody)]).toEqual([`${text}]`, `${text},more]`]);
	expect(secondBody.blocks.filter(block => !firstBody.blocks.includes(block))).toHaveLength(1);
});
