import {formatDuration} from '../../../base/format.ts';
import {createJudgedRow, joinNotes} from './entries.ts';
import {baselineDrift, type NoiseModel} from './noise.ts';
import {computeStudentQuantile} from './student-t.ts';
import type {ComparisonVerdict, JudgedRow, SpeedComparison, TailLatencyComparison} from './types.ts';

/**
 * Family-wise probability that noise alone marks any speed as worse. Divided among the rows (Bonferroni correction).
 */
const falsePositiveRate = 0.025;

/** Drift is strongly correlated across rows, so rows beyond this count add no false-positive probability from drift. */
const maxIndependentDriftRows = 16;

/** Drift never explains more than a factor of 3, regardless of run-to-run variance. */
const maxDriftMargin = Math.log(3);

/** If the noise is unknown, as with a single pair, only a factor of 2 is significant. */
const unknownNoiseMargin = Math.LN2;

/**
 * Probability that a changed row is classified as `same`. A file is `same` only if all its rows are, so the rate is not
 * divided among rows.
 */
const falseNegativeRate = 0.05;

/** Fewer than `min` repeats estimate their variance poorly; more than `max` are rarely worth the run time. */
const repeatLimits = {min: 3, max: 12};

/**
 * Estimates the runs per configuration needed to reduce `margin` to the target. The persistent component does not
 * shrink with more runs.
 */
function estimateRequiredRuns(
	{margin, lasting, wanted}: Record<'margin' | 'lasting' | 'wanted', number>,
	runs: number,
) {
	if (lasting >= wanted) return null;
	const requiredRuns = Math.ceil((runs * (margin ** 2 - lasting ** 2)) / (wanted ** 2 - lasting ** 2));
	if (runs === 1) return Math.max(repeatLimits.min, Math.min(requiredRuns, repeatLimits.max));
	return requiredRuns > repeatLimits.max ? null : Math.max(runs + 2, requiredRuns);
}

export function classifySpeedChange(
	comparison: SpeedComparison,
	threshold: number,
	rowsTested: number,
	noise: NoiseModel,
): JudgedRow {
	const {estimate, span_s, caveat, derived: _, ...row} = comparison;
	const {before, after, standardError, degreesOfFreedom, outliers = 0} = estimate;
	const computeSamplingMargin = (rate: number) => computeStudentQuantile(rate, degreesOfFreedom) * standardError;
	const isNoiseKnown = degreesOfFreedom > 1;
	const zScore = computeStudentQuantile(falsePositiveRate / Math.min(rowsTested, maxIndependentDriftRows), Infinity);
	const driftMargin = Math.min(zScore * noise.drift, maxDriftMargin);
	const margin = Math.hypot(
		isNoiseKnown ? computeSamplingMargin(falsePositiveRate / rowsTested) : unknownNoiseMargin,
		driftMargin,
	);
	const logChange = Math.log(after / before);
	const change = after / before - 1;
	const timingError = span_s ? noise.timingError_s / span_s : 0;
	const effectiveThreshold = Math.max(threshold, timingError);
	const isIdentical = logChange === 0 && row.pairs.every(pair => pair.before === pair.after);

	let verdict: ComparisonVerdict = 'inconclusive';
	if (Math.abs(change) >= effectiveThreshold && Math.abs(logChange) > margin) {
		if (caveat && Math.abs(logChange) < unknownNoiseMargin) row.note = joinNotes(row.note, caveat);
		else verdict = logChange > 0 === (row.unit === 's') ? 'worse' : 'better';
	} else if (Math.abs(change) < threshold + timingError) {
		const isUnderpowered =
			isNoiseKnown && computeSamplingMargin(falseNegativeRate) > effectiveThreshold + zScore * baselineDrift;
		if (isIdentical || !isUnderpowered) verdict = 'same';
		if (verdict === 'same' && Math.abs(change) >= 2 * threshold)
			row.note = joinNotes(
				row.note,
				`up to ${formatDuration(noise.timingError_s)} of a change can be turnscope's own timing`,
			);
	}
	const interval: JudgedRow['interval'] = [Math.expm1(logChange - margin), Math.expm1(logChange + margin)];
	const margins = {
		margin,
		lasting: zScore * noise.persistentDrift,
		wanted: Math.max(Math.abs(logChange), effectiveThreshold),
	};
	const runs_needed = verdict === 'inconclusive' ? estimateRequiredRuns(margins, noise.runs) : null;
	return createJudgedRow({...row, before, after, change, interval, outliers, verdict, runs_needed});
}

/** False-positive rate for a single tail-latency test, and for all of them together. */
const tailFalsePositiveRate = {perTest: 0.01, familyWise: 0.04};

/** A tail latency whose p-value is below this value is not classified as `same`. */
const inconclusivePValue = 0.1;

/**
 * Maximum latencies that differ by more than both limits are not classified as `same`, even if no request is an
 * outlier.
 */
const largeDifference = {factor: 2, seconds: 0.5};

export function classifyTailChange(
	{maxLatency, delayTests, ...row}: TailLatencyComparison,
	threshold: number,
	tailsTested: number,
): JudgedRow {
	const significanceLevel = Math.min(tailFalsePositiveRate.perTest, tailFalsePositiveRate.familyWise / tailsTested);
	for (const [side, verdict] of [
		['after', 'worse'],
		['before', 'better'],
	] as const) {
		const {pValue, mostDelayed} = delayTests[side];
		if (
			!(pValue < significanceLevel && mostDelayed && Math.abs(mostDelayed.after / mostDelayed.before - 1) >= threshold)
		)
			continue;
		// Both runs' maximum may be the same uncached prompt. The row then shows the most delayed turn, which its note
		// names.
		const otherSide = side === 'after' ? 'before' : 'after';
		return createJudgedRow({
			...row,
			...(maxLatency[side] >= maxLatency[otherSide] * largeDifference.factor ? maxLatency : mostDelayed),
			verdict,
		});
	}
	const shorter_s = Math.min(maxLatency.before, maxLatency.after);
	const longer_s = Math.max(maxLatency.before, maxLatency.after);
	const isLargeDifference =
		longer_s > shorter_s * largeDifference.factor && longer_s > shorter_s + largeDifference.seconds;
	const isSuspicious = Math.min(delayTests.before.pValue, delayTests.after.pValue) < inconclusivePValue;
	return createJudgedRow({...row, ...maxLatency, verdict: isSuspicious || isLargeDifference ? 'inconclusive' : 'same'});
}
