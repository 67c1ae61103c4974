import {expect, test} from 'vitest';
import {evaluateCacheTest} from '../../../source/steps/shared/cache-test/evaluate.ts';

const createTimingSample = milliseconds => ({rate: null, source: 'timing', ttft_s: milliseconds / 1000});

/** Each row is the TTFT of a new prompt followed by the TTFTs of its follow-ups, in milliseconds. */
function getCacheOutcome(rows) {
	const conversations = rows.map(([cold, ...followUps]) => ({
		cold: createTimingSample(cold),
		followUps: followUps.map(createTimingSample),
	}));
	return evaluateCacheTest(conversations, 4096, 0.005).test.outcome;
}

test('follow-ups with either near-zero or cold TTFT indicate routing', () => {
	const rows = [
		[400, 85, 10, 12, 90, 11, 10, 84, 13],
		[81, 83, 12, 10],
		[88, 11, 92, 40],
	];
	expect(getCacheOutcome(rows)).toBe('routing');
});

test('widely distributed delays, as on a loaded machine, are not classified as routing', () => {
	const rows = [
		[81, 10, 45, 75, 12, 38, 160, 11, 52],
		[170, 14, 90, 41],
		[120, 230, 12, 60],
	];
	expect(getCacheOutcome(rows)).toBe('unknown');
});

test('hits that save no time are reported with representative TTFTs, not with one fast outlier', () => {
	const createHitSample = milliseconds => ({...createTimingSample(milliseconds), rate: 0.99, source: 'usage'});
	const conversations = Array.from({length: 8}, () => ({
		cold: createTimingSample(283),
		followUps: [createHitSample(221), createHitSample(280)],
	}));
	expect(evaluateCacheTest(conversations, 4096, 0.005).test).toMatchObject({outcome: 'no_gain', warm_ttft_s: 0.28});
});
