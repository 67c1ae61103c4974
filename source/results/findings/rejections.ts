import {formatCount, formatPlural, formatTokens} from '../../base/format.ts';
import type {Level} from '../../schema/level.ts';
import type {RequestErrorCode} from '../../schema/request.ts';
import {type FindingRule, formatSentence, getDeviceCacheAdvice} from '../../schema/rule.ts';
import {createLevelLookup} from '../../schema/run-log.ts';
import {buildAdmissionAdvice, describeAdmissionLimits} from '../../steps/admission.ts';
import {findStepKind} from '../../steps/all-kinds.ts';
import type {Result} from '../schema.ts';

/** Returns the levels in which requests failed with `errorCode`, and the failure count of each. */
function findLevelsWithError(
	{levels, requests}: Result,
	errorCode: RequestErrorCode,
): {level: Level; refused: number}[] {
	if (!levels.some(level => level.requests_failed > 0)) return [];
	const getRejectedRequests = createLevelLookup(requests.filter(request => request.fault === errorCode));
	return levels.map(level => ({level, refused: getRejectedRequests(level).length})).filter(({refused}) => refused > 0);
}

const isExpectedRejection = (result: Result, level: Level) =>
	findStepKind(level.kind)?.expectsRejections?.(result, level) ?? false;

const countRejections = (affectedLevels: ReturnType<typeof findLevelsWithError>) =>
	affectedLevels.reduce((total, {refused}) => total + refused, 0);

/** Counts the failures that a capacity search provokes intentionally, which are not server errors. */
export const countExpectedFailures = (result: Result): number =>
	countRejections(
		[...findLevelsWithError(result, 'rate_limited'), ...findLevelsWithError(result, 'pool_full')].filter(({level}) =>
			isExpectedRejection(result, level),
		),
	);

const detectRateLimiting: FindingRule<Result> = ({result, advice}) => {
	const affectedLevels = findLevelsWithError(result, 'rate_limited').filter(
		({level}) => !isExpectedRejection(result, level),
	);
	if (!affectedLevels[0]) return null;
	return {
		code: 'rate_limited',
		severity: 'error',
		at: affectedLevels[0].level,
		message: `Admission control (${describeAdmissionLimits(result.requests)}) rejected ${formatPlural(countRejections(affectedLevels), 'request')}, first in "${affectedLevels[0].level.name}". The admitted load was lighter than planned.`,
		advice: buildAdmissionAdvice(result.requests, advice),
	};
};

const detectKvCacheFull: FindingRule<Result> = ({result, advice}) => {
	const affectedLevels = findLevelsWithError(result, 'pool_full').filter(
		({level}) => !isExpectedRejection(result, level),
	);
	if (!affectedLevels[0]) return null;
	const {level} = affectedLevels[0];
	const {pool_tokens} = result.server;
	const lastRejected = result.requests.findLast(
		request => request.fault === 'pool_full' && request.step === level.step,
	);
	const requiredTokens =
		level.concurrency * ((lastRejected?.target_prompt_tokens ?? 0) + (lastRejected?.target_output_tokens ?? 0));
	const capacityWarning =
		pool_tokens !== null && requiredTokens > 0 && requiredTokens < pool_tokens
			? ` They needed at most ${formatTokens(requiredTokens)} tokens, so the stated KV cache size of ${formatTokens(pool_tokens)} is wrong.`
			: '';
	return {
		code: 'pool_full',
		severity: 'error',
		at: level,
		message: `The server failed ${formatPlural(countRejections(affectedLevels), 'request')} because its KV cache was full, first with ${formatCount(level.concurrency)} at once in "${level.name}".${capacityWarning}`,
		advice: formatSentence(`run fewer requests at once, or ${getDeviceCacheAdvice(advice)}`),
	};
};

export const rejectionRules = [detectRateLimiting, detectKvCacheFull];
