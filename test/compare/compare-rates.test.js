import {describe, expect, test} from 'vitest';
import {compareResults} from '../../source/compare/compare.ts';
import {computeStudentQuantile} from '../../source/steps/shared/comparison/student-t.ts';
import {
	cpuContentionNoise,
	createLoopResult,
	createRandomSource,
	heavyTailedNoise,
	realisticNoise,
	workloadShapes,
} from '../helpers/results.js';
import {getSweepSize} from '../helpers/sweeps.js';

const noiseModels = {realistic: realisticNoise, heavy: heavyTailedNoise, shared: cpuContentionNoise};

function measureWorseRatio(pairCount, shape, noise, change = {}) {
	const random = createRandomSource(1);
	const createRunFile = options => ({name: '', result: createLoopResult({shape, noise, random, ...options})});
	const verdicts = Array.from(
		{length: pairCount},
		() => compareResults([createRunFile({}), createRunFile(change)]).verdict,
	);
	return verdicts.filter(verdict => verdict === 'worse').length / pairCount;
}

const slowdowns = {
	ttft: {ttft: 1.15},
	decode: {decode: 1.15},
	late: {late: {every: 6, seconds: 5}},
	stall: {stall: {every: 4, seconds: 2}},
};

// A short run has too few requests to keep both error rates under 5%, so the false positive rate takes priority.
describe.each([
	{
		name: 'agents',
		pairs: getSweepSize({quick: 80, full: 400}),
		caught: {ttft: 0.9, decode: 0.9, late: 0.95, stall: 0.95},
	},
	{name: 'single', pairs: 400, caught: {ttft: 0.85, decode: 0.9, late: 0.95, stall: 0.95}},
	{name: 'quick', pairs: 400, caught: {ttft: 0.75, decode: 0.85, late: 0.65, stall: 0.95}},
])('noisy pairs of the $name shape', ({name, pairs: pairCount, caught: minDetectionRates}) => {
	test.for(Object.keys(noiseModels))(
		'at most 5 in 100 unchanged ones are called worse: %s noise',
		async (noise, {annotate}) => {
			const worseRatio = measureWorseRatio(pairCount, workloadShapes[name], noiseModels[noise]);
			await annotate(`${worseRatio}`);
			expect(worseRatio).toBeLessThanOrEqual(0.05);
		},
	);

	test.for(Object.keys(slowdowns))('most slowdowns are detected: %s', async (change, {annotate}) => {
		const worseRatio = measureWorseRatio(pairCount / 4, workloadShapes[name], realisticNoise, slowdowns[change]);
		await annotate(`${worseRatio}`);
		expect(worseRatio).toBeGreaterThanOrEqual(minDetectionRates[change]);
	});
});

test.each([
	[0.025, 1, 12.706],
	[0.025, 2, 4.303],
	[0.05, 5, 2.015],
	[0.005, 15, 2.947],
	[0.0005, 30, 3.646],
])("Student's t with a tail of %d and %d degrees of freedom is the tabled %d", (tail, degreesOfFreedom, value) => {
	expect(computeStudentQuantile(tail, degreesOfFreedom)).toBeCloseTo(value, 3);
});
