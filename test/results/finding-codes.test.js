import {expect, test} from 'vitest';
import {readResult} from '../../source/results/store/read.ts';
import {getShortDescription} from '../../source/schema/finding-codes.ts';
import {writeTempFile} from '../helpers/results.js';
import {readReleasedJson} from '../helpers/schemas.js';

test('a result with an unknown finding code opens', async () => {
	const finding = {code: 'future_code', severity: 'warning', step: null, level: null, message: 'Text.', advice: ''};
	const path = writeTempFile({...readReleasedJson('check.json'), findings: [finding]});
	expect((await readResult(path)).findings).toEqual([finding]);
});

test.each([
	['cache_off', 'the cache is off'],
	['future_code', 'future code'],
	['constructor', 'constructor'],
	['text with hit_rate', 'text with hit_rate'],
])('the short description of %s is "%s"', (code, expected) => {
	expect(getShortDescription(code)).toBe(expected);
});
