import * as fc from 'fast-check';
import {expect, test} from 'vitest';
import {createRandom} from '../../source/base/random.ts';
import {computeDrift} from '../../source/steps/integrity/drift.ts';
import {createDistributionClaim} from '../../source/steps/integrity/drift-claim.ts';
import {computeKlLowerBound, estimateDivergence} from '../../source/steps/integrity/drift-divergence.ts';
import {decodePosition, encodePosition, hashToken} from '../../source/steps/integrity/fingerprint-encoding.ts';
import {findLogprobDefect, readPositions} from '../../source/steps/integrity/fingerprint-logprobs.ts';

const sum = values => values.reduce((total, value) => total + value, 0);

function computeSoftmax(logits) {
	const total = sum(logits.map(Math.exp));
	return logits.map(logit => Math.exp(logit) / total);
}

const selectTop = (probabilities, count = 10) =>
	new Map([...probabilities.entries()].sort((a, b) => b[1] - a[1]).slice(0, count));

const computeExactKl = (p, q) => sum(p.map((probability, token) => probability * Math.log(probability / q[token])));

const logitsArbitrary = fc.array(fc.double({min: -12, max: 12, noNaN: true}), {minLength: 30, maxLength: 30});

test('the bound is between 0 and the exact divergence, and equals it for complete lists', async () => {
	const countArbitrary = fc.integer({min: 2, max: 30});
	await fc.assert(
		fc.property(logitsArbitrary, logitsArbitrary, countArbitrary, countArbitrary, (a, b, beforeCount, afterCount) => {
			const [p, q] = [a, b].map(computeSoftmax);
			const bound = computeKlLowerBound(selectTop(p, beforeCount), selectTop(q, afterCount));
			expect(bound).toBeGreaterThanOrEqual(0);
			expect(bound).toBeLessThanOrEqual(computeExactKl(p, q) + 1e-9);
			expect(computeKlLowerBound(selectTop(p, 30), selectTop(q, 30))).toBeCloseTo(computeExactKl(p, q), 8);
			expect(computeKlLowerBound(selectTop(p, beforeCount), selectTop(p, afterCount))).toBe(0);
		}),
	);
});

test('lists without a common token give a large divergence', () => {
	const logits = Array.from({length: 30}, (_, token) => -token);
	const [before, after] = [logits, logits.toReversed()].map(values => selectTop(computeSoftmax(values)));
	expect(computeKlLowerBound(before, after)).toBeGreaterThan(7);
});

test('encoding keeps each logprob to a thousandth, and any string decodes', async () => {
	await fc.assert(
		fc.property(logitsArbitrary, fc.string(), (logits, text) => {
			const position = {token: hashToken(text), probabilities: selectTop(computeSoftmax(logits))};
			const decoded = decodePosition(encodePosition(position));
			expect(decoded.token).toBe(position.token);
			for (const [token, probability] of position.probabilities)
				expect(Math.abs(Math.log(decoded.probabilities.get(token) / probability))).toBeLessThan(0.000_501);
			expect([...decodePosition(text).probabilities.values()].every(value => value > 0 && value <= 1)).toBe(true);
		}),
	);
});

/** Decodes 24 prompts greedily. Each logit has a uniform error of up to `error`; `slope` 0 gives a flat distribution. */
function generateResponses({error = 0, seed = 0, slope = 0.8} = {}) {
	const errorRandom = createRandom(seed);
	return Array.from({length: 24}, (_, prompt) =>
		Array.from({length: 6}, (_, index) => {
			const random = createRandom(prompt, index);
			const logits = Array.from(
				{length: 100},
				(_, rank) => -slope * (rank + random.generateFloat()) + error * (2 * errorRandom.generateFloat() - 1),
			);
			const probabilities = selectTop(computeSoftmax(logits));
			return {token: probabilities.keys().next().value, probabilities};
		}),
	);
}

const createFingerprint = ({countTokens = index => 40 + index, fields, ...options} = {}) => ({
	step: 0,
	version: 1,
	unavailable_reason: null,
	noise_kl: 0.001,
	responses: generateResponses(options).map((positions, index) => ({
		prompt_tokens: countTokens(index),
		positions: positions.map(encodePosition),
	})),
	...fields,
});

test('positions after the first differing token are not scored', () => {
	const before = generateResponses();
	const after = before.map(positions =>
		positions.map((position, index) => {
			if (index < 2) return position;
			return index === 2 ? {...position, token: -1} : before[0][0];
		}),
	);
	expect(estimateDivergence(before, after)).toMatchObject({kl: 0, positionCount: 24 * 3});
});

test('the 95% interval covers the long-run mean in about 95% of runs', () => {
	const before = generateResponses();
	const estimates = Array.from({length: 200}, (_, seed) =>
		estimateDivergence(before, generateResponses({error: 0.3, seed})),
	);
	const meanKl = sum(estimates.map(({kl}) => kl)) / estimates.length;
	const coveredCount = estimates.filter(({interval: [low, high]}) => low < meanKl && meanKl < high).length;
	expect(coveredCount).toBeGreaterThanOrEqual(180);
	expect(coveredCount).toBeLessThan(200);
});

const withNoise = noise_kl => ({fields: {noise_kl}});

test.each([
	['an identical server', {}, {}, {status: 'same', kl: 0, positions: 144}],
	['a divergence above the noise but below the floor', withNoise(0), {error: 0.15, ...withNoise(0)}, {status: 'same'}],
	['a divergence above both', {}, {error: 0.6}, {status: 'changed', noise_kl: 0.001}],
	['that divergence on a noisy server', {}, {error: 0.6, ...withNoise(0.079)}, {status: 'unknown', noise_kl: 0.04}],
	['a divergence far above that noise', withNoise(0.04), {error: 4}, {status: 'changed'}],
	['no divergence on a noisy server', withNoise(0.04), {}, {status: 'unknown'}],
	['a divergence at the floor', {}, {error: 0.3}, {status: 'unknown', reason: expect.stringContaining('interval')}],
	['unmeasured noise', {}, withNoise(null), {status: 'unknown'}],
	['flat distributions', {slope: 0}, {slope: 0, error: 0.01}, {status: 'unknown'}],
	['certain distributions', {slope: 30}, {slope: 30}, {status: 'unknown'}],
	['another tokenizer', {}, {countTokens: index => 40 + index + (index % 3)}, {status: 'changed', kl: null}],
	['a longer template', {}, {countTokens: index => 49 + index}, {status: 'same', prompt_change: 'template'}],
	['constant token counts', {}, {countTokens: () => 50}, {status: 'same', prompt_change: null}],
	['counts without cached tokens', {}, {countTokens: index => 1 + (index % 5)}, {status: 'same', prompt_change: null}],
	['other prompts', {}, {fields: {version: 2}}, {status: 'unknown', kl: null}],
	['no responses', {}, {fields: {responses: []}}, {status: 'unknown', kl: null}],
])('the drift of %s', (_, before, after, expected) => {
	const drift = computeDrift(createFingerprint(before), createFingerprint(after));
	expect(drift).toMatchObject(expected);
	expect(createDistributionClaim(drift)).toMatchObject({
		id: 'distribution',
		status: {same: 'pass', changed: 'warning', unknown: 'unknown'}[expected.status],
	});
});

test('a run without a fingerprint gives unknown, and two give no drift', () => {
	expect(computeDrift(null, createFingerprint())).toMatchObject({status: 'unknown'});
	expect(computeDrift(createFingerprint(), null)).toMatchObject({status: 'unknown'});
	expect(computeDrift(null, null)).toBeNull();
});

const createEntry = (token, topLogprobs) => ({
	token,
	top_logprobs: Object.entries(topLogprobs).map(([text, logprob]) => ({token: text, logprob})),
});
const readEntries = content => readPositions({choices: [{logprobs: {content}}]});

test("engines' spellings of whitespace, special tokens and negative infinity do not matter", () => {
	expect(readEntries([createEntry('Ġa', {Ġa: -0.5, Ċ: -2, '<|im_end|>': -3, b: -9999})])).toEqual(
		readEntries([createEntry(' a', {' a': -0.5, '\n': -2, '': -3, b: null})]),
	);
});

test.each([
	[null, index => ({a: -0.2 - index / 50, b: -2})],
	['no top logprobs', () => ({})],
	['no top logprobs', () => ({a: 0, b: -9999})],
	['no top logprobs', () => ({a: null, b: 'NaN'})],
	['constant', () => ({a: -0.2, b: -2})],
	['not probabilities', () => ({a: 0, b: 0})],
	['not probabilities', index => ({a: 17 + index, b: 12})],
	['do not match', index => ({b: -0.2 - index / 50, c: -2})],
])('the defect of logprobs is %s (%#)', (defect, buildTopLogprobs) => {
	const positions = readEntries(Array.from({length: 6}, (_, index) => createEntry('a', buildTopLogprobs(index))));
	expect(findLogprobDefect(positions)).toEqual(defect && expect.stringContaining(defect));
});

test('any JSON can be read as a response', async () => {
	await fc.assert(
		fc.property(fc.array(fc.oneof(fc.jsonValue(), fc.record({top_logprobs: fc.jsonValue()}))), content => {
			expect(findLogprobDefect(readEntries(content))).toContain('no top logprobs');
		}),
	);
});
