/** Builds a watch's claims from its events and from the counters of the period that they cover. */
import {formatDuration, formatPercent, formatPlural, formatTokenRate} from '../../base/format.ts';
import type {BaseResult} from '../../schema/base-result.ts';
import {type Claim, type ClaimId, createClaim, createUnknownClaim} from '../../schema/claims.ts';
import type {VerdictPolicy} from '../../schema/verdict.ts';
import {formatElapsedTime, formatRequirement} from '../result/format.ts';
import {buildEventClaim} from './event-claims.ts';
import {type ClaimScope, createClaimScope} from './scope.ts';
import {buildTrafficClaims} from './traffic-claims.ts';

export const watchPolicy: VerdictPolicy = {gatingIds: ['requirement'], requiredIds: ['requirement']};

/** Scrapes must cover this fraction of the time. */
export const minCoverage = 0.98;

/** The live page shows the rates in its table, so only the final sentence repeats them. */
function describeTraffic({period, isLive}: ClaimScope): string {
	const {requests, prefix_cache_hit_rate: hitRate = null, ttft_mean_s = null, decode_tok_s = null} = period;
	const requestsText = requests ? formatPlural(requests, 'request') : 'requests';
	const metricTexts = [
		hitRate !== null && `${formatPercent(hitRate)} cache hits`,
		ttft_mean_s !== null && `a mean TTFT of ${formatDuration(ttft_mean_s)}`,
		decode_tok_s !== null && `${formatTokenRate(decode_tok_s)} a stream`,
	].filter(Boolean);
	if (!isLive && metricTexts.length > 0) return `: ${requestsText} got ${metricTexts.join(', ')}`;
	return requests ? ` and served ${requestsText}` : '';
}

function buildServerClaim(scope: ClaimScope): Claim {
	const {watch, duration_s, isRecent} = scope;
	const durationText = `${isRecent ? 'the last ' : ''}${formatElapsedTime(duration_s)}`;
	const swapText = watch.changes.length > 0 && !isRecent ? ' since the swap' : '';
	const detail = `The server stayed up for ${durationText}${swapText}${describeTraffic(scope)}.`;
	return createClaim('server', 'pass', detail, {observed: 0, total: Math.max(1, Math.round(duration_s))});
}

function buildMeasurementClaim({watch, period, wallClock, duration_s, missingMetricsReason}: ClaimScope): Claim {
	const {coverage = 1} = period;
	const total = Math.max(1, Math.round(duration_s));
	const evidence = {observed: Math.round(total * (1 - (coverage ?? 0))), total};
	if (coverage === null) return createUnknownClaim('measurement', missingMetricsReason ?? 'No scrape has finished.');
	if (watch.unreachable_since_s !== null)
		return createClaim(
			'measurement',
			'warning',
			`No metrics since ${wallClock.formatTime(watch.unreachable_since_s)}.`,
			evidence,
		);
	const status = coverage >= minCoverage ? 'pass' : 'unknown';
	return createClaim('measurement', status, `The metrics cover ${formatPercent(coverage)} of the time.`, evidence);
}

const requirementOutcomes = {
	missed: {status: 'fail', prefix: 'Requirement missed'},
	unmeasured: {status: 'fail', prefix: 'Requirement not measured all the time'},
	pending: {status: 'unknown', prefix: 'No traffic to judge by'},
	met: {status: 'pass', prefix: 'Requirement met'},
} as const;

const buildRequirementClaims = ({watch, isLive}: ClaimScope): Claim[] =>
	(watch.requirements ?? []).map((requirement, _, requirements) => {
		const {status, prefix} = requirementOutcomes[requirement.status];
		const label = formatRequirement(requirement);
		// Requirements with one status share a sentence, which the verdict prints once.
		const labels = requirements.filter(other => other.status === requirement.status).map(formatRequirement);
		// Traffic may still arrive, so a pending requirement does not yet fail a running watch.
		const id: ClaimId = isLive && status === 'unknown' ? 'measurement' : 'requirement';
		const event = watch.events?.findLast(
			({code, message}) => code === `requirement_${requirement.status}` && message.includes(label),
		);
		const eventPrefix = requirement.status === 'missed' ? `${prefix}: ` : '';
		return createClaim(id, status, event ? eventPrefix + event.message : `${prefix}: ${labels.join(', ')}.`, {
			observed: Number(status === 'fail'),
			total: Number(status !== 'unknown'),
			subject: requirement.key,
			fix: event?.advice ?? null,
		});
	});

export function buildWatchClaims(result: BaseResult): Claim[] {
	if (!result.watch) return [];
	const scope = createClaimScope(result, result.watch);
	const applyEvents = (claim: Claim) => buildEventClaim(scope, claim) ?? claim;
	const serverClaim = applyEvents(buildServerClaim(scope));
	const measurementClaim = applyEvents(buildMeasurementClaim(scope));
	// The server's state is unknown for the time without scrapes, and an outage already explains that time.
	const isCoverageLow = measurementClaim.status !== 'pass' && !scope.missingMetricsReason;
	const hasOutage =
		serverClaim.status !== 'pass' &&
		!scope.events.some(({code}) => code === 'watch_paused' || code === 'metrics_unreadable');
	return [
		...buildRequirementClaims(scope),
		isCoverageLow && serverClaim.status === 'pass'
			? createUnknownClaim('server', measurementClaim.detail)
			: serverClaim,
		...buildTrafficClaims(scope).map(applyEvents),
		isCoverageLow && hasOutage ? createUnknownClaim('measurement', serverClaim.detail) : measurementClaim,
	];
}
