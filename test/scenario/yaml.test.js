import {expect, test, vi} from 'vitest';
import {Parser} from 'yaml';
import {parseYaml} from '../../source/scenario/document.ts';

test('a megabyte of invalid YAML is rejected at its first error, after parsing only its beginning', () => {
	const parseSpy = vi.spyOn(Parser.prototype, 'parse');
	const text = `steps:\n${'- a: b: c: "\n'.repeat(75_000)}`;
	expect(() => parseYaml(text, 'bad.yaml')).toThrow('bad.yaml:2: this is not valid YAML');
	expect(parseSpy).toHaveBeenCalled();
	expect(Math.max(...parseSpy.mock.calls.map(([parsedText]) => parsedText.length))).toBeLessThan(20_000);
});

test('long valid YAML is parsed completely, however many brackets and quotes are open midway', () => {
	const words = 'word '.repeat(10_000);
	const {value} = parseYaml(`${'{a: ['.repeat(31)}"${words}"${']}'.repeat(31)}`, 'deep.yaml');
	expect(JSON.stringify(value)).toBe(`${'{"a":['.repeat(31)}"${words}"${']}'.repeat(31)}`);
});
