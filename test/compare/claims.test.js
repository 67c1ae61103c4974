import {expect, test} from 'vitest';
import {compareResults} from '../../source/compare/compare.ts';
import {createClaim, createUnknownClaim} from '../../source/schema/claims.ts';
import {computeVerdict} from '../../source/schema/verdict.ts';
import {createLoopResult} from '../helpers/results.js';

const shape = {agents: [1], modes: ['warm'], turns: 8, outputTokens: 64};
const createTestClaim = (id, status) => createClaim(id, status, `The ${id} claim.`, {observed: 1, total: 4});

function compareWithClaims(beforeClaims, afterClaims, afterOptions = {}) {
	const comparison = compareResults([
		{name: 'a.json', result: {...createLoopResult({shape}), claims: beforeClaims}},
		{name: 'b.json', result: {...createLoopResult({shape, ...afterOptions}), claims: afterClaims}},
	]);
	return {...computeVerdict(comparison.claims), verdict: comparison.verdict};
}

test.each([0.5, 2])('a new failure outranks a decode time that changed by a factor of %d', decode => {
	expect(
		compareWithClaims([createTestClaim('text', 'pass')], [createTestClaim('text', 'fail')], {decode}),
	).toMatchObject({status: 'fail', verdict: 'worse', headline: 'b.json is worse than a.json. The text claim.'});
});

test('a failure in both runs is a warning, and does not set the exit status', () => {
	const claims = [createTestClaim('text', 'fail')];
	expect(compareWithClaims(claims, claims)).toMatchObject({
		status: 'warning',
		headline: 'In b.json: The text claim.',
		blockingClaims: [],
	});
});

test('an unknown claim of a run withholds the pass', () => {
	expect(compareWithClaims([], [createUnknownClaim('usage', 'No token counts.')])).toMatchObject({
		status: 'unknown',
		headline: expect.stringContaining('b.json is the same as a.json'),
		details: ['In b.json: No token counts.'],
	});
});

test.each([
	['measurement', 'warning'],
	['cache', 'pass'],
])('a %s warning in the baseline alone gives the status %s', (id, expectedStatus) => {
	expect(compareWithClaims([createTestClaim(id, 'warning')], [], {decode: 0.5}).status).toBe(expectedStatus);
});
