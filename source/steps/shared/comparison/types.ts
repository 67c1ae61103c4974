import type {Claim} from '../../../schema/claims.ts';
import type {Drift} from '../../../schema/drift.ts';

export type ComparisonVerdict = 'same' | 'better' | 'worse' | 'inconclusive';

/** Minimum relevant change, unless `--threshold` overrides it. */
export const defaultThresholdPercent = 5;

export type ComparisonSide = 'before' | 'after';

/** The values that two runs measured at one turn, case or size. */
export type MeasurementPair = {at: number; before: number; after: number};

/** Identifies the configuration and level of a comparison row. */
export type RowLocation = {
	/** Distinguishes a step from others of the same kind. Empty if the file has only one. */
	configuration: string;
	/** Name of the level, case or check. */
	level: string;
	/** Display text that combines `configuration` and `level`. */
	scope: string;
};

export type ComparisonRow = RowLocation & {
	/** The file that is compared with the baseline. */
	file: string;
	metric: string;
	/** `share` is 0 to 1. A `switch` is 1 for on and 0 for off. */
	unit: 's' | 'tok/s' | 'turns/min' | 'share' | 'count' | 'switch';
	before: number | null;
	after: number | null;
	/** `after / before - 1`, for speeds that both runs measured. */
	change: number | null;
	interval: [low: number, high: number] | null;
	verdict: ComparisonVerdict;
	note: string | null;
	/** The unit of `at`, if `pairs` form a curve. */
	axis: string | null;
	pairs: MeasurementPair[];
	/** Number of outlier pairs, which `before` and `after` exclude. */
	outliers: number;
	/**
	 * For an inconclusive speed, the estimated runs per configuration needed for a verdict. Null if too many are needed.
	 */
	runs_needed: number | null;
	/** Whether the row aggregates several levels or cases. */
	pooled: boolean;
	/** Whether the values are reported by the server rather than measured. */
	stated: boolean;
};

export type ConfigurationChange = {name: string; before: string | null; after: string | null};

export type UnmatchedMeasurement = RowLocation & {
	reason: string;
	/** True if neither run measured the metric, so it hides no difference between the runs. */
	in_neither: boolean;
};

/** A configuration: one file, or several files with the same label. */
export type ComparedConfiguration = {
	/** Name of the configuration's first file. */
	name: string;
	label: string;
	/** Unique display name: the label or, if the label is ambiguous, the file name. */
	title: string;
	/** The files that were compared. */
	runs: string[];
	/** Repeats excluded because they were interrupted. */
	left_out: string[];
	/** Settings that unexpectedly differ between the repeats. */
	differs_within: ConfigurationChange[];
};

export type Comparison = {
	verdict: ComparisonVerdict;
	/** The subject of an `outcome`, `speed` or `distribution` claim is a configuration's title. */
	claims: Claim[];
	/** The worst drift of any file. */
	drift: Drift | null;
	/** Minimum relevant change, as a fraction. */
	threshold: number;
	baseline: ComparedConfiguration;
	files: (ComparedConfiguration & {
		verdict: ComparisonVerdict;
		/** Null if neither this configuration nor the baseline has a fingerprint. */
		drift: Drift | null;
		setup: ConfigurationChange[];
		unmatched: UnmatchedMeasurement[];
	})[];
	rows: ComparisonRow[];
};

/** A comparison row with its verdict, not yet assigned to a file. */
export type JudgedRow = Omit<ComparisonRow, 'file'>;

/** The fields that identify a row, plus the metadata known before its values. */
export type RowHeading = RowLocation &
	Pick<ComparisonRow, 'metric' | 'unit'> &
	Partial<Pick<ComparisonRow, 'axis' | 'note' | 'pooled' | 'stated'>>;

/** Two values and the standard error of the natural logarithm of their ratio. */
export type RatioEstimate = {
	before: number;
	after: number;
	standardError: number;
	degreesOfFreedom: number;
	outliers?: number;
};

/** A speed comparison without a verdict yet; the verdict depends on the number of rows tested. */
export type SpeedComparison = RowHeading & {
	pairs: MeasurementPair[];
	estimate: RatioEstimate;
	/** Typical duration of the measured interval, if it may be close to the timing error. */
	span_s: number | null;
	/** Why a change below a factor of 2 may not be caused by the server. */
	caveat?: string;
	/** Whether the metric derives from latencies that other rows test, so it adds no false-positive probability. */
	derived?: boolean;
};

/** A tail-latency comparison without a verdict yet. */
export type TailLatencyComparison = RowHeading & {
	/** Maximum latency of each run. */
	maxLatency: Record<ComparisonSide, number>;
	/**
	 * Per run: the probability that noise alone explains its delays, and both runs' latencies at its most delayed batch.
	 */
	delayTests: Record<ComparisonSide, {pValue: number; mostDelayed: Record<ComparisonSide, number> | null}>;
};

/** The outcome of comparing one measurement across two results. */
export type ComparisonEntry =
	| {speed: SpeedComparison}
	| {tail: TailLatencyComparison}
	/** `isError` marks a failure, which noise does not explain. */
	| {outcome: JudgedRow; isError?: true}
	| {unmatched: UnmatchedMeasurement};

export const hasChanged = ({verdict}: ComparisonRow): boolean => verdict === 'worse' || verdict === 'better';
