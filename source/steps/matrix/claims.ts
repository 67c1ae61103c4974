import {formatCount, formatDuration, formatNumber, formatPlural, formatTokenRate} from '../../base/format.ts';
import {computeRatio} from '../../base/statistics.ts';
import {type Claim, createClaim} from '../../schema/claims.ts';
import {findMaxBy} from '../../schema/rule.ts';
import {createPerformanceClaim} from '../performance-claim.ts';
import type {MatrixCase} from './schema.ts';

/** A matrix loads the server beyond its SLO on purpose, so only a case without any goodput contradicts the claim. */
function buildSloClaims(cases: MatrixCase[]): Claim[] {
	const goodputs = cases.flatMap(matrixCase => matrixCase.request_goodput.median ?? []);
	if (goodputs.length === 0) return [];
	const counts = {observed: goodputs.filter(goodput => goodput === 0).length, total: goodputs.length};
	const totalText = formatPlural(counts.total, 'case');
	return counts.observed > 0
		? [
				createClaim(
					'slo',
					'warning',
					`No request meets the SLO in ${formatCount(counts.observed)} of ${totalText}.`,
					counts,
				),
			]
		: [createClaim('slo', 'pass', `Requests meet the SLO in each of ${totalText}.`, counts)];
}

export function buildMatrixClaims(cases: MatrixCase[]): Claim[] {
	const fastestCase = findMaxBy(cases, matrixCase => matrixCase.output_throughput.median);
	if (!fastestCase) return [];
	const formatTtft = (matrixCase: MatrixCase) => formatDuration(computeRatio(matrixCase.p95_ttft_ms.median, 1000));
	const slowestCase = findMaxBy(cases, matrixCase => matrixCase.p95_ttft_ms.median);
	const bestGoodputCase = findMaxBy(cases, matrixCase => matrixCase.request_goodput.median);
	const goodput = bestGoodputCase?.request_goodput.median;
	const clauses = [
		`output peaks at ${formatTokenRate(fastestCase.output_throughput.median)} in "${fastestCase.case}", with a p95 TTFT of ${formatTtft(fastestCase)}`,
		slowestCase && slowestCase !== fastestCase && `"${slowestCase.case}" waits longest, ${formatTtft(slowestCase)}`,
		goodput ? `goodput peaks at ${formatNumber(goodput)} requests a second in "${bestGoodputCase.case}"` : null,
	];
	const failedCount = cases.filter(matrixCase => matrixCase.failed > 0).length;
	return [createPerformanceClaim(clauses, cases.length, failedCount), ...buildSloClaims(cases)];
}
