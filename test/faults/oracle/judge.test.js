import {expect, test} from 'vitest';
import {judgeOutput} from './judge.js';

const completed = {
	outcome: 'completed',
	effect: null,
	status: 200,
	sentTokens: 2000,
	concurrency: 1,
	receivedTokens: 8,
};
const rejected = {...completed, outcome: 'rejected', effect: 'rejected', status: 500};
const slowed = {...completed, effect: 'slowed', delay_s: 3};
const corrupted = {...completed, effect: 'call_corrupted'};

const createClaim = (id, status, observed = 0) => ({id, status, observed, total: 2});

function judgeRequests(requests, symbol, {result = {}, status = 0, ...combination} = {}) {
	const output = {logs: [{requests, restarts: []}], stdout: ` 0:01  progress\n${symbol} Headline\n`, status, result};
	return judgeOutput({command: 'run', time: 'always', ...combination}, output);
}

test.each([
	['a rejection under ✔', [rejected], '✔', {}, ['harmed', 'false_green']],
	['a rejection under ⚠', [rejected], '⚠', {}, ['harmed']],
	['a healthy run under ⚠', [completed], '⚠', {}, ['healthy', 'false_warning']],
	['a healthy run under ?', [completed], '?', {}, ['healthy', 'healthy_unknown']],
	['✔ with exit status 1', [completed], '✔', {status: 1}, ['healthy', 'wrong_cause']],
	['a uniform slowdown', [slowed], '✔', {}, ['undetectable']],
	['a slowdown beside a fast request', [completed, slowed], '✔', {}, ['harmed', 'false_green']],
	['a uniform slowdown with a requirement', [slowed], '✔', {hasRequirement: true}, ['harmed', 'false_green']],
	['a corrupt tool call in watch', [corrupted], '✔', {command: 'watch'}, ['undetectable']],
	['a corrupt tool call in tap', [corrupted], '✔', {command: 'tap'}, ['harmed', 'false_green']],
	[
		'a rate limit without a 429',
		[rejected],
		'✘',
		{result: {findings: [{code: 'rate_limited', severity: 'error'}]}},
		['harmed', 'wrong_cause'],
	],
	[
		'a wrong failure count',
		[completed, rejected],
		'✘',
		{result: {claims: [createClaim('requests', 'fail', 2)]}},
		['harmed', 'wrong_cause'],
	],
	[
		'a correct failure count',
		[completed, rejected],
		'✘',
		{result: {claims: [createClaim('requests', 'fail', 1)]}},
		['harmed'],
	],
])('classifies %s', (_name, requests, symbol, options, expectedClasses) => {
	const {classes} = judgeRequests(requests, symbol, options);
	expect(Object.keys(classes).filter(name => classes[name])).toEqual(expectedClasses);
});

test.each([
	['pass', ['requests']],
	['unknown', []],
])('if the other claim is %s, the decisive claim ids are %j', (status, expectedIds) => {
	const claims = [createClaim('requests', 'fail', 1), createClaim('finished', status)];
	expect(judgeRequests([rejected], '✘', {result: {claims}}).decisiveClaimIds).toEqual(expectedIds);
});
