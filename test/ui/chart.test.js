import {stripVTControlCharacters} from 'node:util';
import * as fc from 'fast-check';
import {expect, test, vi} from 'vitest';
import {drawChart} from '../../source/render/terminal/chart.ts';
import {getDisplayWidth} from '../../source/render/terminal/lines.ts';
import {renderTable} from '../../source/render/terminal/table-text.ts';
import {buildTable} from '../../source/render/view-model.ts';

const createSeries = (values, fields) => ({
	name: 'a',
	points: values.map((y, index) => ({x: index + 1, y})),
	...fields,
});

function renderChart(chart, width = 60, height = 12) {
	const {lines, legend} = drawChart({title: '', unit: 's', xLabel: 'turn', ...chart}, width, height);
	return {lines: lines.map(stripVTControlCharacters), legend: legend.map(stripVTControlCharacters)};
}

test('a healthy line under a spike gets a log axis, and lies on the row of its value', () => {
	const {lines, legend} = renderChart({series: [createSeries([0.1, 0.1, 0.1, 0.1, 0.1, 10, 0.1, 0.1])]});
	expect(legend).toContain('log scale');
	expect(lines.join('\n')).toMatch(/10 s┤ +╭─*╮\n[\s\S]*100 ms┤─{10}/);
	expect(renderChart({series: [createSeries([1, 2, 5])]}).legend).not.toContain('log scale');
});

test('a limit is drawn at its value and named, even above every point', () => {
	const {lines} = renderChart({series: [createSeries([1, 2])], limit: {y: 5, label: 'slo 5 s'}});
	expect(lines.find(line => line.includes('slo'))).toMatch(/^ *5 s┤┄ slo 5 s ┄+$/);
});

test('points are drawn where they were measured, and a prediction has none', () => {
	const series = [createSeries([1, 2, 3, 4, 5, 6], {predicted: true}), createSeries([2, 3, 5])];
	const text = renderChart({xLabel: 'developers', series}).lines.join('\n');
	expect(text.match(/●/g)).toHaveLength(3);
	expect(text).toContain('··');
});

test('a clock axis has the local time of day, and an event is drawn at its time', () => {
	vi.stubEnv('TZ', 'Asia/Kolkata');
	const getUnixTime = minute => new Date(2027, 0, 5, 14, minute).getTime() / 1000;
	const points = [0, 60].map(minute => ({x: getUnixTime(minute), y: 1}));
	const {lines} = renderChart({
		xLabel: 'clock',
		series: [{name: 'a', points}],
		events: [{x: getUnixTime(30), label: 'restart'}],
	});
	expect(lines.at(-1)).toMatch(/^time +14:00 +14:10 +14:20 +14:30 +14:40 +14:50 +15:00$/);
	expect(lines.join('\n')).toContain('┊restart');
	expect(lines.at(-2).indexOf('┊')).toBe(lines.at(-1).indexOf('14:30') + 2);
});

test('any chart fills its size, and the labels of its y axis are evenly spaced', async () => {
	const values = fc.array(
		fc.option(fc.double({min: 0, max: 100, noNaN: true}).map(value => Number(value.toFixed(4)))),
		{maxLength: 20},
	);
	const charts = fc.record({
		unit: fc.constantFrom('s', '%', 'tok/s'),
		xLabel: fc.constantFrom('turn', 'agents', 'clock'),
		series: fc.array(
			fc.tuple(values, fc.boolean()).map(([yValues, highlighted]) => createSeries([1, ...yValues], {highlighted})),
			{minLength: 1, maxLength: 7},
		),
	});
	const property = fc.property(
		charts,
		fc.integer({min: 24, max: 120}),
		fc.integer({min: 3, max: 30}),
		(chart, width, height) => {
			const {lines} = renderChart(chart, width, height);
			expect(lines).toHaveLength(height);
			expect(Math.max(...lines.map(getDisplayWidth))).toBeLessThanOrEqual(width);
			const labeledRows = lines.flatMap((line, row) => (/^ *[\d.]+[ %ms]*┤/.test(line) ? row : []));
			expect(new Set(labeledRows.slice(1).map((row, index) => row - labeledRows[index])).size).toBeLessThanOrEqual(1);
		},
	);
	await fc.assert(property, {seed: 1, numRuns: 60});
});

test('a bad cell is red, and has a symbol for terminals without colour', () => {
	const table = buildTable(
		'',
		[1, 9],
		[
			['level', String],
			['TTFT', value => ({text: `${value} s`, statusColor: value > 5 ? 'bad' : null})],
		],
	);
	const text = renderTable(table, 40);
	expect(text).toContain('\u001B[38;5;167m✘ 9 s');
	expect(stripVTControlCharacters(text)).toMatch(/^1 +1 s\n9 +✘ 9 s$/m);
});
