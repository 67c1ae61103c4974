import {expect, test} from 'vitest';
import html from '../../source/report/exports/html.ts';
import markdown from '../../source/report/exports/markdown.ts';
import {createProgressFormatter} from '../../source/report/progress.ts';
import {formatSummaryReport} from '../../source/report/summary.ts';
import {createTapRecordBuilder, createThreeAgentTap} from '../helpers/tap-records.js';

test("a tap's summary starts with the cache misses and their cause, and ranks the causes by time", () => {
	const text = formatSummaryReport(createThreeAgentTap().result(), {columns: 160, color: false});
	expect(text).toMatch(
		/^⚠ 3 of 9 turns were recomputed, which cost 44\.0 s\.\n⚠ One cause explains 2 of the 3 .*The\s+template drops\s+earlier\s+reasoning.*\s+→ Start/,
	);
	expect(text).toMatch(/template rewrote it +Codex +messages\[4\] +2 +16K +40\.0 s.*\nsystem text changed +OpenCode/);
});

test('the summary gives each fix once', () => {
	const result = createThreeAgentTap().result();
	const text = formatSummaryReport(result, {columns: 160, color: false}).replace(/\s+/g, ' ');
	expect(result.findings.map(({advice}) => text.split(advice).length - 1)).toEqual([1, 1]);
});

test('the exports have the causes and the conversations, and the page has the four charts', () => {
	const result = createThreeAgentTap().result();
	expect(markdown(result)).toMatch(/\| template rewrote it \| Codex \|[\s\S]*\| 3 \| OpenCode \| chat \| 3 \|/);
	expect(html(result).match(/<figure/g)).toHaveLength(4);
	expect(html(result)).not.toContain('Be brief');
});

test('progress has each request once, and its miss under it', () => {
	const tap = createTapRecordBuilder().request();
	const getProgressLines = createProgressFormatter();
	expect(getProgressLines(tap.snapshot()).at(-1)).toContain(
		'conversation 1 (pi), turn 1: 10K tokens · hits 90% · TTFT 250 ms',
	);
	expect(getProgressLines(tap.snapshot())).toEqual([]);
	tap.request({miss: {cause: 'system_changed', sign: 'clock', where: 'system[0]'}});
	tap.request({outcome: 'error', error: 'HTTP 500\u001B[2J'});
	expect(getProgressLines(tap.snapshot())).toEqual([
		expect.stringContaining('turn 2: 10K tokens'),
		expect.stringContaining('miss: system text changed at system[0] cost 4.00 s. A date or a time'),
		expect.stringMatching(/turn 3: failed: HTTP 500$/),
		expect.stringMatching(/error: 1 of 3 requests failed \(33%\): 1 × HTTP 500\.$/),
	]);
});

test('a finding with no location, time or known agent has no empty parentheses', () => {
	const miss = {cause: 'unknown', lost_s: null};
	const {findings} = createTapRecordBuilder().request({agent: null, miss}).result();
	expect(findings).toMatchObject([{message: expect.stringMatching(/tokens\. The evidence does not decide/)}]);
});
