import {apiPaths} from '../../api/protocols/api-paths.ts';
import {formatCount, formatPercent, formatPlural} from '../../base/format.ts';
import {computeRatio, computeSum} from '../../base/statistics.ts';
import type {RequestRecord} from '../../schema/request.ts';
import {type FindingRule, isLevelFinished, sumLevelField} from '../../schema/rule.ts';
import {createLevelLookup, isFailed, isSucceeded} from '../../schema/run-log.ts';
import {findStepKind, stepKinds} from '../../steps/all-kinds.ts';
import {describeFailures} from '../../steps/failures.ts';
import {countRequests} from '../request-counts.ts';
import type {Result} from '../schema.ts';

/** Rate limiting and a full KV cache have separate findings. */
const hasSeparateFinding = (fault: RequestRecord['fault']) => fault === 'rate_limited' || fault === 'pool_full';

/**
 * Forcing generation past the end-of-sequence token can break a server's parser, which then fails the request
 * mid-stream.
 */
const isPossibleForcedOutputFailure = ({outcome, http_status, target_output_tokens, api}: RequestRecord) =>
	outcome === 'error' && http_status === 200 && Boolean(target_output_tokens) && api !== 'messages';

/** Groups the failures of the levels by message, for a result whose request audit is missing or incomplete. */
const groupFailures = (failures: RequestRecord[]) =>
	[...Map.groupBy(failures, request => request.error ?? request.outcome)]
		.map(([message, requests]) => ({message, times: requests.length, fault: requests[0]?.fault}))
		.sort((a, b) => b.times - a.times);

const detectFailedRequests: FindingRule<Result> = ({result, advice}) => {
	const {failedCount, succeededCount} = countRequests(result);
	if (failedCount <= 0) return null;
	const levelFailures = result.requests.filter(isFailed);
	const failures = levelFailures.filter(({fault}) => !hasSeparateFinding(fault));
	const auditReasons = (result.audit?.failures ?? [])
		.filter(({fault}) => !hasSeparateFinding(fault) || !levelFailures.some(request => request.fault === fault))
		.map(({message, count, fault}) => ({message, times: count, fault}));
	const auditCount = computeSum(auditReasons.map(({times}) => times)) ?? 0;
	const reasons = auditCount >= failures.length ? auditReasons : groupFailures(failures);
	const reportedCount = Math.max(auditCount, failures.length);
	const explainedCount = computeSum(stepKinds.map(kind => kind.countExplainedFailures?.(result) ?? 0)) ?? 0;
	if (reportedCount === 0 || (explainedCount > 0 && failures.length <= explainedCount)) return null;
	const isForced = failures.some(isPossibleForcedOutputFailure) && !result.server.dropped_fields.includes('ignore_eos');
	const isLocal = reasons[0]?.fault === 'local';
	return {
		code: 'requests_failed',
		severity: 'error',
		message: describeFailures(reportedCount, failedCount + succeededCount, reasons),
		advice: isLocal
			? 'Raise the limit with ulimit -n, or run fewer agents.'
			: `The speed metrics exclude them. The server's log should say more. ${isForced ? advice.stopForcing : ''}`.trimEnd(),
	};
};

const detectPromptTruncation: FindingRule = ({result, advice}) => {
	const truncatedCount = sumLevelField(result.levels, 'requests_truncated');
	const example = truncatedCount > 0 ? result.requests.find(request => request.truncated) : undefined;
	if (!example) return null;
	return {
		code: 'prompt_truncated',
		severity: 'error',
		message: `The server silently truncated ${formatPlural(truncatedCount, 'prompt')}: it counted ${formatCount(example.prompt_tokens)} of ${formatCount(example.target_prompt_tokens)} tokens. Their times are those of the shorter prompts.`,
		advice: `${advice.growWindow}.`,
	};
};

const detectContextOverflow: FindingRule<Result> = ({result, advice}) => {
	const skippedCount = sumLevelField(result.levels, 'requests_over_window');
	if (skippedCount === 0) return null;
	const {window, window_stated} = result.server;
	const requestCountText = formatPlural(skippedCount, 'request');
	const pastTenseVerb = skippedCount === 1 ? 'was' : 'were';
	const hasTurns = result.loops.length > 0;
	const reduceSizeAdvice = `choose smaller sizes with --set${hasTurns ? ' or --turns' : ''}`;
	const finding = {code: 'over_window', severity: 'warning'} as const;
	if (window_stated) {
		return {
			...finding,
			message: `The server states a context length of ${formatCount(window_stated)} tokens, but its rejections show that it accepts at most ${formatCount(window)}. ${requestCountText} ${pastTenseVerb} skipped.`,
			advice: `Look for a lower limit in a gateway or proxy, or a KV cache smaller than the context length; or ${reduceSizeAdvice}.`,
		};
	}
	return {
		...finding,
		message: `${requestCountText} did not fit the server's ${window ? `context length of ${formatCount(window)} tokens` : 'context length'} and ${pastTenseVerb} skipped.`,
		advice: `${advice.growWindow}; or ${reduceSizeAdvice}.`,
	};
};

/** Below this fraction of its target output, a level's load is significantly lighter than planned. */
const minOutputRatio = 0.95;

const detectUnforcedOutput: FindingRule = ({result, advice}) => {
	const shortCount = sumLevelField(result.levels, 'requests_short');
	if (shortCount === 0) return null;
	const forcedRequests = result.requests.filter(
		request => isSucceeded(request) && request.target_output_tokens !== null,
	);
	const computeOutputRatio = (requests: RequestRecord[]) =>
		computeRatio(
			computeSum(requests.map(request => request.output_tokens)),
			computeSum(requests.map(request => request.target_output_tokens)),
		);
	// Severity depends on the worst finished level, so later levels cannot lower it.
	const getForcedRequests = createLevelLookup(forcedRequests);
	const isBelowMinOutput = result.levels.some(
		level =>
			isLevelFinished(level) &&
			getForcedRequests(level).length > 0 &&
			(computeOutputRatio(getForcedRequests(level)) ?? 0) < minOutputRatio,
	);
	// Not every engine can force the output length on APIs other than Chat Completions.
	const api = forcedRequests.find(
		request => request.api && request.api !== 'chat' && (computeOutputRatio([request]) ?? 1) < 1,
	)?.api;
	const cause = api
		? `${result.server.engine_name} cannot force the output length on ${apiPaths[api]}.`
		: advice.forceOutput;
	return {
		code: 'output_not_forced',
		severity: isBelowMinOutput ? 'warning' : 'info',
		message: `${formatCount(shortCount)} of ${formatCount(forcedRequests.length)} responses ended early: output is ${formatPercent(computeOutputRatio(forcedRequests))} of its target. Rates use the tokens that came, but the load is lighter than planned.`,
		advice: `${cause} Compare only with runs that stop alike.`,
	};
};

const detectBufferedStreams: FindingRule = ({result}) => {
	const timedLevels = result.levels.filter(level => !findStepKind(level.kind)?.hidesRequests);
	const level = timedLevels.find(level => isLevelFinished(level) && level.requests_buffered * 2 > level.requests_ok);
	if (!level) return null;
	return {
		code: 'stream_buffered',
		severity: 'warning',
		at: level,
		message: `${formatCount(level.requests_buffered)} of ${formatCount(level.requests_ok)} streams in "${level.name}" were buffered, so their TTFT is overestimated and their decode rate is unknown.`,
		advice: 'Turn off buffering in any proxy (nginx: proxy_buffering off). Without one, look for a busy CPU.',
	};
};

const detectMissingUsage: FindingRule = ({result}) => {
	if (!result.levels.some(level => level.estimated)) return null;
	return {
		code: 'usage_missing',
		severity: 'warning',
		message: `${formatPlural(result.requests.filter(request => request.estimated).length, 'request')} came back without usage, so their token counts are estimates and their decode rate is unknown.`,
		advice: 'Use a server, or proxy, that honours stream_options.include_usage.',
	};
};

const detectDroppedFields: FindingRule = ({result}) => {
	const fields = result.server.dropped_fields;
	if (fields.length === 0) return null;
	return {
		code: 'fields_dropped',
		severity: 'info',
		message: `The server rejects ${fields.join(', ')}, so the run continued without.`,
		advice: 'There is nothing to change, unless another finding says that a metric is affected.',
	};
};

export const requestRules = [
	detectFailedRequests,
	detectPromptTruncation,
	detectContextOverflow,
	detectUnforcedOutput,
	detectBufferedStreams,
	detectMissingUsage,
	detectDroppedFields,
];
