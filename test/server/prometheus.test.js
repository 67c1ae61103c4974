import * as fc from 'fast-check';
import {expect, test} from 'vitest';
import {parsePrometheus} from '../../source/api/prometheus.ts';

const parseToObject = (...args) => Object.fromEntries(parsePrometheus(...args));

test('keeps names exact and series in order', () => {
	const text = [
		'# HELP vllm:hits_total Hits, in tokens.',
		'# TYPE vllm:hits_total counter',
		'vllm:hits_total{engine="0",model_name="a/b"} 80.0',
		'vllm:hits_created{engine="0"} 1.7e+09',
		'vllm:hits_total{engine="1",model_name="a/b"} 16',
	].join('\n');
	expect(parseToObject(text)).toEqual({
		'vllm:hits_total': [
			{labels: {engine: '0', model_name: 'a/b'}, value: 80},
			{labels: {engine: '1', model_name: 'a/b'}, value: 16},
		],
		'vllm:hits_created': [{labels: {engine: '0'}, value: 1.7e9}],
	});
});

test.each([
	['m +Inf', {}, Infinity],
	['m -inf', {}, -Infinity],
	['m NaN', {}, Number.NaN],
	['m -nan', {}, Number.NaN],
	['m -.5E-1 1700000000000', {}, -0.05],
	['\uFEFFm 1\r\n', {}, 1],
	['  m { a = "1" , b="2", }\t3 ', {a: '1', b: '2'}, 3],
	['m{} 4', {}, 4],
	['m{le="+Inf"} 5 # {trace_id="7"} 0.3 1700000000.5', {le: '+Inf'}, 5],
	[String.raw`m{a="x\"} 9\n",b="C:\\new\\"} 6`, {a: 'x"} 9\n', b: 'C:\\new\\'}, 6],
])('reads %j', (line, labels, value) => {
	expect(parseToObject(line)).toEqual({m: [{labels, value}]});
});

test.each([
	'<html>404 page not found</html>',
	'{"error":"Unauthorized"}',
	'Error 404 not found',
	'm',
	'm ',
	'm-1',
	'm 0x10',
	'm 12ms',
	'm{a="1"}',
	'm{a="1} 2',
	'm{a="1\\"} 2',
	'm{a=1} 2',
	'm{a="1" b="2"} 3',
])('skips %j and reads the next line', line => {
	expect(parseToObject(`${line}\nnext 7\n`)).toEqual({next: [{labels: {}, value: 7}]});
});

const sampleArbitrary = fc.record({
	name: fc.stringMatching(/^[a-c:_][a-c0-9:_]{0,2}$/),
	labels: fc.dictionary(
		fc.stringMatching(/^[a-z][a-z0-9_]{0,4}$/),
		fc.string({unit: fc.constantFrom(...'\\"n\n\r{},=# 1é😀')}),
	),
	value: fc.double().map(value => value + 0),
	tail: fc.constantFrom('', ' 1700000000000', ' # {id="1"} 2'),
	lineEnd: fc.constantFrom('\n', '\r\n', '\n\n# a 1\n', '\nbroken{a="\n'),
});

function formatSample({name, labels, value, tail, lineEnd}) {
	const escapeLabelValue = text => text.replace(/[\\"]/g, '\\$&').replaceAll('\n', '\\n');
	const pairs = Object.entries(labels).map(([key, text]) => `${key}="${escapeLabelValue(text)}"`);
	return `${name}${pairs.length > 0 ? `{${pairs}}` : ''} ${String(value).replace('Infinity', 'Inf')}${tail}${lineEnd}`;
}

test('round-trips any samples, keeping only the names that pass the filter', async () => {
	const filters = fc.constantFrom(undefined, name => name.startsWith('a'));
	const property = fc.property(fc.array(sampleArbitrary, {maxLength: 20}), filters, (samples, nameFilter) => {
		const expected = {};
		for (const {name, labels, value} of samples) {
			if (nameFilter?.(name) ?? true) expected[name] = [...(expected[name] ?? []), {labels, value}];
		}
		expect(parseToObject(samples.map(formatSample).join(''), nameFilter)).toEqual(expected);
	});
	await fc.assert(property, {seed: 1, numRuns: 300});
});

test('no broken line affects the line after it', async () => {
	const malformedLineArbitrary = fc.string({unit: fc.constantFrom(...'m{}="\\, #1e\r'), maxLength: 30});
	const property = fc.property(malformedLineArbitrary, line => {
		expect(parseToObject(`${line}\nz{a="b"} 1`).z).toEqual([{labels: {a: 'b'}, value: 1}]);
	});
	await fc.assert(property, {seed: 2, numRuns: 1000});
});

test.each([' ', '1', '\\"', 'a="b",'])('handles a line of a million %j', unit => {
	const repeatedText = unit.repeat(1e6);
	expect(
		parseToObject(
			[`m ${repeatedText}!`, `m 1 ${repeatedText}!`, `m{${repeatedText}!`, `m{a="${repeatedText}`, 'z 1'].join('\n'),
		),
	).toEqual({
		z: [{labels: {}, value: 1}],
	});
});
