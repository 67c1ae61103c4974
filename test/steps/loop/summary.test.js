import {expect, test} from 'vitest';
import {buildSections} from '../../../source/report/sections.ts';
import {createRecordBuilder} from '../../helpers/records.js';

/** Builds a loop with one level per agent count in `latenciesByAgentCount`, and one turn per latency. */
function buildLoopReport(latenciesByAgentCount, slo = null) {
	const builder = createRecordBuilder({}, [{kind: 'loop', slo}]);
	builder.records[1].params.slo = slo;
	for (const [agents, times_s] of Object.entries(latenciesByAgentCount)) {
		builder.level(Number(agents));
		for (const [index, e2e_s] of times_s.entries()) {
			const request = {e2e_s, ttft_s: e2e_s / 2, prompt_tokens: 1000, cached_tokens: 900, expected_cached_tokens: 900};
			builder.turn(index + 1, ...Array(Number(agents)).fill(request));
		}
		builder.end();
	}
	const result = builder.result();
	return {result, page: buildSections(result)[0]};
}

test('the verdict lists every level with its mean time per turn', () => {
	const {result, page} = buildLoopReport({1: [1, 2], 2: [2, 2], 4: [2, 4]});
	expect(result.loops[0].levels.map(level => level.turn_mean_s)).toEqual([1.5, 2, 3]);
	expect(result.verdict).toBe('A turn takes 1.50 s with 1 agent, 2.00 s with 2 and 3.00 s with 4; cache hits are 90%.');
	expect(page.summary.statusColor).toBe('good');
});

test('the first level that violates the SLO is the headline, and is highlighted against the SLO', () => {
	const {page} = buildLoopReport({1: [1, 1], 2: [1, 2], 4: [2, 2]}, {ttft_s: 0.75});
	expect(page.summary).toMatchObject({
		statusColor: 'warning',
		headline: 'With 2 agents, only 50% of turns meet the SLO.',
	});
	expect(page.charts[0].limit.y).toBe(0.75);
	expect(page.charts[0].series.map(series => series.highlighted)).toEqual([false, true, false]);
	const [{columns, cellColors}] = page.tables;
	const p95ColumnIndex = columns.findIndex(({title}) => title === 'TTFT p95');
	expect(cellColors.map(row => row[p95ColumnIndex])).toEqual([null, 'bad', 'bad']);
});
