import {findAgentName} from '../../agents/names.ts';
import {formatClockTime, formatCount, formatTokens} from '../../base/format.ts';
import type {RequestErrorCode, RequestRecord} from '../../schema/request.ts';
import {type FindingRule, formatSentence, getDeviceCacheAdvice, type Observation} from '../../schema/rule.ts';
import type {Advice} from '../../schema/server.ts';
import type {Tap, TapCause, UnmeasuredReason} from '../../schema/tap.ts';
import {buildAdmissionAdvice} from '../../steps/admission.ts';
import {describeFailures} from '../../steps/failures.ts';
import {describeCountGap, describeUnmeasured} from './coverage.ts';
import {describeMissCost, getCauseSeverity} from './miss-cost.ts';

/** A cause can have several subcauses and agents. Only this many of the costliest variants are described. */
const maxVariants = 3;

const listUniqueTexts = (texts: (string | null | undefined)[]) => [...new Set(texts)].filter(Boolean);

function createMissObservation(cause: TapCause, tap: Tap): Observation[] {
	const severity = getCauseSeverity(cause, tap);
	if (!severity) return [];
	const variants = cause.variants.slice(0, maxVariants);
	const agents = listUniqueTexts(cause.variants.map(({agent}) => findAgentName(agent)));
	const evidence = [
		cause.where && `at ${cause.where}`,
		cause.lost_s !== null && `${formatTokens(cause.lost_tokens)} tokens`,
		...agents,
	].filter(Boolean);
	const evidenceSuffix = evidence.length > 0 ? ` (${evidence.join(', ')})` : '';
	return [
		{
			code: 'cache_miss',
			severity,
			message: `${describeMissCost(cause, tap)}${evidenceSuffix}. ${listUniqueTexts(variants.map(variant => variant.description)).join(' ')}`,
			advice:
				listUniqueTexts(variants.map(variant => variant.cure)).join(' ') ||
				"Look in the server's log at the times of these turns for a restart or a full cache.",
		},
	];
}

const detectCacheMisses: FindingRule = ({result: {tap}}) =>
	tap ? tap.causes.flatMap(cause => createMissObservation(cause, tap)) : null;

function getFailureFixes(requests: RequestRecord[], advice: Advice): string {
	const fixesByErrorCode: Partial<Record<RequestErrorCode, string>> = {
		over_window: `A prompt and the client's output limit must fit the context length together. ${advice.growWindow}. Or lower that limit: turnscope check --as AGENT says how.`,
		pool_full: formatSentence(`run fewer sessions at once, or ${getDeviceCacheAdvice(advice)}`),
		rate_limited: buildAdmissionAdvice(requests, advice),
	};
	const applicableFixes = listUniqueTexts(requests.map(({fault}) => fault && fixesByErrorCode[fault]));
	return (
		applicableFixes.join(' ') || "The client got the server's error message, and the server's log should say more."
	);
}

const detectFailedRequests: FindingRule = ({result: {tap, requests}, advice}) => {
	if (!tap?.requests_failed) return null;
	const reasons = Object.entries(tap.errors)
		.map(([message, times]) => ({message, times}))
		.sort((a, b) => b.times - a.times);
	return {
		code: 'requests_failed',
		severity: 'error',
		message: describeFailures(tap.requests_failed, tap.requests, reasons),
		advice: getFailureFixes(requests, advice),
	};
};

const detectUnreportedCacheHits: FindingRule = ({result: {tap}, advice}) => {
	const countGap = tap && describeCountGap(tap);
	if (!countGap || tap.output_tokens === null) return null;
	const hasUsage = tap.prompt_tokens !== null;
	return {
		code: 'hits_unknown',
		severity: 'info',
		message: `${countGap}. The responses have no ${hasUsage ? 'usable count of cached tokens' : 'token counts'}. A change in a request is still named, but its loss is an estimate, and a miss that the server causes is not seen.`,
		advice: hasUsage ? advice.reportCache : 'Have the client ask for usage, with stream_options.include_usage.',
	};
};

const unmeasuredReasonLabels: Record<UnmeasuredReason, string> = {
	request_too_large: 'the request was too large',
	reply_too_large: 'the response was too large',
	request_cut_short: 'the request was incomplete',
	backlog: 'measuring fell behind',
	unreadable: 'the request could not be read',
	failed: 'the request could not be read, and got an HTTP error',
	measuring_stopped: 'measuring had stopped after an error',
	journal_gap: 'the journal could not be written',
	websocket: 'the request was sent over a WebSocket, and only HTTP requests are measured',
};

const detectUnmeasuredRequests: FindingRule = ({result: {tap}}) => {
	const counts = Object.entries(tap?.unmeasured ?? {}) as [UnmeasuredReason, number][];
	if (!tap || counts.length === 0) return null;
	const reasonTexts = counts.map(
		([reason, requestCount]) => `${formatCount(requestCount)} × ${unmeasuredReasonLabels[reason]}`,
	);
	return {
		code: 'unmeasured',
		severity: 'info',
		message: `${describeUnmeasured(tap)}: ${reasonTexts.join('; ')}.`,
		advice: 'The traffic was not affected. The results exclude these requests.',
	};
};

const detectServerChange: FindingRule = ({result: {tap}}) => {
	if (!tap || tap.server_replaced_s === null) return null;
	return {
		code: 'server_changed',
		severity: 'info',
		message: `At ${formatClockTime(tap.server_replaced_s)} the server was replaced by another. The results include the requests to both.`,
		advice: 'Start a new tap to measure the new server alone.',
	};
};

export const tapRules = [
	detectCacheMisses,
	detectFailedRequests,
	detectUnreportedCacheHits,
	detectUnmeasuredRequests,
	detectServerChange,
];
