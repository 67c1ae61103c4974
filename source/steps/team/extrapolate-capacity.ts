/**
 * Extrapolates a developer count from the SLO violation ratio, using the elasticity of that ratio with respect to the
 * count.
 */
import {clampToRange, computeMax, computeMin} from '../../base/statistics.ts';
import {allowedViolationRatios, type SloResult, sloCriteria} from './evaluate-slo.ts';

/**
 * The odds that a request violates the SLO grow with this power of the developer count. A model may yield a lower
 * elasticity, but a higher one is not trusted because it would narrow the range.
 */
export const defaultElasticity = 6;
const minElasticity = 2;

/** The estimate stays within this factor of the measured count, even with no violations. */
const maxExtrapolationFactor = 1.5;

const toOdds = (violationRatio: number) => violationRatio / (1 - violationRatio);

/**
 * Returns the developer count at which these requests would just meet the SLO, from the violation ratio or one bound of
 * its confidence interval.
 */
export function extrapolateCapacity(
	developers: number,
	{violations}: SloResult,
	bound: 'low' | 'share' | 'high',
	elasticity = defaultElasticity,
): number {
	const factors = sloCriteria.map(name => {
		const violationRatio = violations[name]?.[bound];
		return violationRatio === undefined
			? null
			: (toOdds(allowedViolationRatios[name]) / toOdds(violationRatio)) ** (1 / elasticity);
	});
	return developers * clampToRange(computeMin(factors) ?? 1, 1 / maxExtrapolationFactor, maxExtrapolationFactor);
}

type SloDataPoint = {developers: number; sloResult: SloResult};

export function estimateElasticity(lowerPoint: SloDataPoint, upperPoint: SloDataPoint): number {
	const getOddsRatio = ({sloResult: {violations}}: SloDataPoint) =>
		computeMax(sloCriteria.map(name => toOdds(violations[name]?.share ?? 0) / toOdds(allowedViolationRatios[name]))) ??
		0;
	const elasticity =
		Math.log(getOddsRatio(upperPoint) / getOddsRatio(lowerPoint)) /
		Math.log(upperPoint.developers / lowerPoint.developers);
	return Number.isNaN(elasticity) ? defaultElasticity : clampToRange(elasticity, minElasticity, defaultElasticity);
}
