/** The claims of a tap. The first answers its question: whether requests hit the prefix cache. */
import {formatClockTime, formatCount, formatPercent, formatPlural} from '../../base/format.ts';
import type {BaseResult} from '../../schema/base-result.ts';
import {type Claim, createClaim, createUnknownClaim} from '../../schema/claims.ts';
import type {FindingCode} from '../../schema/finding-codes.ts';
import type {Tap} from '../../schema/tap.ts';
import type {CheckId} from '../../schema/tap-checks.ts';
import {stallFix} from '../checks/latency.ts';
import {countSucceeded, countUnmeasured, describeCountGap, describeUnmeasured} from './coverage.ts';
import {describeMissCost} from './miss-cost.ts';
import {getTally} from './tallies.ts';

/** Anomalies contradict a claim from this fraction of all requests, or in a burst of about five in twenty. */
const maxAnomalyRate = {overall: 0.01, peak: 0.2};
const maxUnmeasuredRatio = 0.01;

const noUsageDetail = 'Responses report no token counts, so prompts and outputs could not be checked.';

/** `passed` follows the count of `noun`s, and `failed` follows "N of M `noun`s". */
const checkMessages: Record<CheckId, {noun: string; passed: string; failed: string; unchecked: string | null}> = {
	latency: {
		noun: 'request',
		passed: 'had no stall or slowdown',
		failed: 'stalled or slowed down',
		unchecked: 'No response was streamed, so latency could not be checked.',
	},
	prompts: {noun: 'prompt', passed: 'had a plausible length', failed: 'were truncated', unchecked: noUsageDetail},
	outputs: {noun: 'response', passed: 'had a plausible length', failed: 'ended early', unchecked: noUsageDetail},
	usage: {noun: 'response', passed: 'had credible counts', failed: 'had wrong token counts', unchecked: noUsageDetail},
	// Traffic without tool calls needs no claim about them.
	tool_calls: {noun: 'tool response', passed: 'had valid calls', failed: 'had an invalid call', unchecked: null},
};

const findWarning = ({findings}: BaseResult, code: FindingCode) =>
	findings.find(finding => finding.code === code && finding.severity !== 'info');

function buildCheckClaim(id: CheckId, {checks}: Tap): Claim[] {
	const {total, observed, peak_rate, last_s, latest} = getTally(checks ?? {}, id);
	const {noun, passed, failed, unchecked} = checkMessages[id];
	if (total === 0) {
		// Wrong counts leave prompts and outputs unchecked too, which the usage claim then states.
		const isExplained = unchecked === noUsageDetail && getTally(checks ?? {}, 'usage').observed > 0;
		if (!unchecked || isExplained) return [];
		return [createUnknownClaim(id, checks ? unchecked : 'This result predates the checks of prompts and latency.')];
	}
	const totalText = formatPlural(total, noun);
	if (!latest) return [createClaim(id, 'pass', `${totalText} ${passed}.`, {observed, total})];
	const predicate = observed === 1 ? failed.replace(/^were/, 'was') : failed;
	const detail = `${formatCount(observed)} of ${totalText} ${predicate}, last at ${formatClockTime(last_s)}: ${latest.description}.`;
	const isRare = observed < total * maxAnomalyRate.overall && peak_rate < maxAnomalyRate.peak;
	const contradictedStatus = id === 'prompts' ? 'fail' : 'warning';
	const status = observed === 1 && latest.needs_repeat ? 'unknown' : contradictedStatus;
	return [createClaim(id, isRare ? 'pass' : status, detail, {observed, total, fix: latest.fix})];
}

function buildLatencyClaim(tap: Tap): Claim[] {
	const {stalled_requests: stalledCount = 0, stalled_since_s} = tap.liveness ?? {};
	if (stalledCount === 0) return countSucceeded(tap) > 0 ? buildCheckClaim('latency', tap) : [];
	const {observed, total} = getTally(tap.checks ?? {}, 'latency');
	const detail = `${formatPlural(stalledCount, 'request')} in flight got no output since ${formatClockTime(stalled_since_s)}.`;
	const evidence = {observed: observed + stalledCount, total: total + stalledCount, fix: stallFix};
	return [createClaim('latency', 'fail', detail, evidence)];
}

function buildCacheClaim(result: BaseResult, tap: Tap, areCountsSuspect: boolean): Claim {
	const {misses: observed, hit_rate} = tap;
	const succeededCount = countSucceeded(tap);
	const evidence = {observed, total: Math.max(observed, succeededCount)};
	const costText = describeMissCost(tap, tap);
	const warning = findWarning(result, 'cache_miss');
	if (warning) return createClaim('cache', 'warning', `${costText}.`, {...evidence, fix: warning.advice});
	if (succeededCount === 0) return createUnknownClaim('cache', 'No request was measured to its end.');
	if (areCountsSuspect) return createUnknownClaim('cache', 'Cache hits cannot be judged from such token counts.');
	const countGap = describeCountGap(tap);
	if (countGap) return createClaim('cache', 'unknown', `${countGap}.`, evidence);
	if (observed > 0) return createClaim('cache', 'pass', `${costText}: too little to matter.`, evidence);
	const hitRateText = `${formatPlural(succeededCount, 'turn')} got ${formatPercent(hit_rate)} cache hits`;
	return (tap.follow_ups_counted ?? tap.requests - tap.conversations_seen) > 0
		? createClaim('cache', 'pass', `${hitRateText}, and none missed the cache needlessly.`, evidence)
		: createUnknownClaim('cache', `${hitRateText}. No conversation had a second turn to judge the cache by.`);
}

function buildRequestsClaim(result: BaseResult, tap: Tap): Claim {
	const {failed: unreadableCount = 0} = tap.unmeasured;
	const total = tap.requests + unreadableCount;
	const observed = tap.requests_failed + unreadableCount;
	const finding = findWarning(result, 'requests_failed');
	if (finding) return createClaim('requests', 'fail', finding.message, {observed, total, fix: finding.advice});
	if (unreadableCount > 0) {
		const detail = `${formatCount(unreadableCount)} of ${formatPlural(total, 'request')} could not be parsed and got an HTTP error.`;
		return createClaim('requests', 'fail', detail, {observed, total, fix: 'Check what the client sends.'});
	}
	const cancelledText = tap.requests_aborted > 0 ? `, and clients cancelled ${formatCount(tap.requests_aborted)}` : '';
	const detail = `${formatPlural(countSucceeded(tap), 'request')} succeeded${cancelledText}.`;
	return createClaim('requests', 'pass', detail, {observed, total});
}

function buildServerClaim({telemetry}: BaseResult, tap: Tap): Claim {
	const {outages = 0, last_outage_s, server_replaced_s: replaced_s} = tap;
	const {restarts_s} = telemetry;
	const since_s = tap.liveness?.unresponsive_since_s ?? null;
	const events = [
		outages > 0 && `stopped responding ${formatPlural(outages, 'time')}, last at ${formatClockTime(last_outage_s)}`,
		restarts_s.length > 0 && `restarted at ${formatClockTime(restarts_s.at(-1))}`,
		replaced_s !== null && `was replaced at ${formatClockTime(replaced_s)}`,
	].filter(Boolean);
	const observed = outages + restarts_s.length + Number(replaced_s !== null);
	const evidence = {observed, total: observed + tap.requests, fix: "See the server's log."};
	if (since_s !== null) {
		const detail = `The server has not responded since ${formatClockTime(since_s)}.`;
		return createClaim('server', 'fail', detail, {...evidence, fix: 'Check whether its process is stopped or gone.'});
	}
	return events.length > 0
		? createClaim('server', 'warning', `The server ${events.join(', and ')}.`, evidence)
		: createClaim('server', 'pass', 'The server showed no outage, restart or replacement.', evidence);
}

function buildMeasurementClaim(tap: Tap): Claim {
	const observed = countUnmeasured(tap);
	const total = tap.requests + observed;
	const status = observed > total * maxUnmeasuredRatio ? 'unknown' : 'pass';
	const detail = observed > 0 ? `${describeUnmeasured(tap)}.` : 'Every request was measured.';
	return createClaim('measurement', status, detail, {observed, total});
}

/** Until there is evidence for a claim, the cache claim's sentence states that nothing was measured. */
export function buildTapClaims(result: BaseResult): Claim[] {
	const {tap} = result;
	if (!tap) return [];
	const contentIds: CheckId[] = ['prompts', 'usage', 'outputs', 'tool_calls'];
	const contentClaims = countSucceeded(tap) > 0 ? contentIds.flatMap(id => buildCheckClaim(id, tap)) : [];
	const areCountsSuspect = contentClaims.some(({id, status}) => id === 'prompts' && status === 'fail');
	const cacheClaim = buildCacheClaim(result, tap, areCountsSuspect);
	const claims = [
		cacheClaim,
		buildServerClaim(result, tap),
		...buildLatencyClaim(tap),
		buildRequestsClaim(result, tap),
		...contentClaims,
		buildMeasurementClaim(tap),
	].filter(claim => claim === cacheClaim || claim.total > 0 || tap.requests > 0);
	const missingIds = (['server', 'latency', 'requests', 'prompts', 'usage', 'outputs', 'measurement'] as const).filter(
		id => !claims.some(claim => claim.id === id),
	);
	const reason = contentClaims.find(({id}) => id === 'usage')?.detail ?? cacheClaim.detail;
	return [...claims, ...missingIds.map(id => createUnknownClaim(id, reason))];
}
