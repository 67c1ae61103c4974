/** The claims that every scenario run has, whatever its steps. */
import {formatCount, formatPlural} from '../../base/format.ts';
import {computeSum} from '../../base/statistics.ts';
import {stripTrailingPeriod} from '../../base/text.ts';
import {type Claim, createClaim, createUnknownClaim} from '../../schema/claims.ts';
import type {RequestRecord} from '../../schema/request.ts';
import {findStepKind} from '../../steps/all-kinds.ts';
import {countRequests} from '../request-counts.ts';
import type {Result} from '../schema.ts';
import {buildLatencyClaims, buildOutputsClaims, buildRequestsClaim, buildTokenCountClaims} from './request-claims.ts';

function buildFinishedClaim({status, status_reason}: Result): Claim {
	if (status === 'running') return createUnknownClaim('finished', 'The run has not finished.');
	if (status === 'complete') return createClaim('finished', 'pass', 'The run finished.', {observed: 0, total: 1});
	const detail = `Stopped early: ${stripTrailingPeriod(status_reason ?? status)}.`;
	return createClaim('finished', status === 'failed' ? 'fail' : 'warning', detail, {observed: 1, total: 1});
}

/**
 * The evidence is that connections held, or else that the counters were scraped after the last lost one. Findings about
 * restarts, replicas and throttling lower this claim.
 */
function buildServerClaim(result: Result, requestsClaim: Claim): Claim {
	const total = countRequests(result).succeededCount;
	const isConnectionLost = ({fault}: Pick<RequestRecord, 'fault'>) => fault === 'network';
	const lastLoss = result.requests.findLast(isConnectionLost);
	if (!lastLoss && !result.audit?.failures.some(isConnectionLost)) {
		const detail = `The server sent ${formatPlural(total, 'response')} without losing a connection.`;
		return createClaim('server', 'pass', detail, {observed: 0, total});
	}
	const {server: scrapes} = result.telemetry;
	return scrapes.length > 1 && scrapes.some(({asked_s}) => asked_s > (lastLoss?.sent_s ?? 0))
		? createClaim('server', 'pass', "The server's counters continued after a lost connection.", {observed: 0, total})
		: createUnknownClaim('server', requestsClaim.detail);
}

/** Most responses must be undisturbed. Findings about other traffic, buffering and turnscope's load lower this claim. */
function buildMeasurementClaim(result: Result): Claim {
	const total = countRequests(result).succeededCount;
	const timedLevels = result.levels.filter(level => !findStepKind(level.kind)?.hidesRequests);
	const observed =
		computeSum(timedLevels.map(level => (level.other_traffic ? level.requests_ok : level.requests_buffered))) ?? 0;
	const detail = `${formatCount(total - observed)} of ${formatPlural(total, 'response')} had no sign of buffering or other traffic.`;
	return createClaim('measurement', observed * 2 > total ? 'unknown' : 'pass', detail, {observed, total});
}

export function buildRunClaims(result: Result): Claim[] {
	const requests = buildRequestsClaim(result);
	// The other claims need a response, and their absence is explained by these two.
	if (countRequests(result).succeededCount === 0) return [requests, buildFinishedClaim(result)];
	return [
		requests,
		buildFinishedClaim(result),
		...buildTokenCountClaims(result),
		...buildOutputsClaims(result),
		...buildLatencyClaims(result),
		buildServerClaim(result, requests),
		buildMeasurementClaim(result),
	];
}
