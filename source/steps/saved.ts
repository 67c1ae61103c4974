import type {BaseResult} from '../schema/base-result.ts';
import type {Level} from '../schema/level.ts';
import type {UnvalidatedObject} from '../schema/validate.ts';
import type {Score} from './shared/comparison/scores.ts';
import type {ComparisonEntry} from './shared/comparison/types.ts';

export type CsvRow = Record<string, unknown>;

export const buildCsvRows = (
	section: string,
	{label, model}: {label: string; model: string},
	rows: CsvRow[],
): CsvRow[] => rows.map(row => ({section, label, model, ...row}));

/** The load of a level, in the terms of `vllm bench serve`. */
export type LevelLoad = {concurrency: number | null; rate: number | null};

export type RoundTotals = {
	duration: number | null;
	completed: number;
	total_input_tokens: number | null;
	total_output_tokens: number | null;
};

/** How a step kind's levels differ from the default in the vllm export format. */
type VllmExportOptions<TResult extends BaseResult> = {
	/** True if a level mixes requests whose latencies are not comparable. Such levels are omitted. */
	mixesRequests?: boolean;
	/** True if the step uses the completions endpoint instead of chat. */
	usesCompletions?: boolean;
	/** Returns a level's load, if its concurrency does not describe it. */
	getLevelLoad?(result: TResult, level: Level): (LevelLoad & {goodput: number | null}) | undefined;
	/** Returns per-round totals, for a result without request records. */
	listRounds?(result: TResult): {step: number; name: string; load: LevelLoad | undefined; roundTotals: RoundTotals}[];
};

/** A kind's entry in all-saved.ts: how its results are compared, exported and read. */
export type SavedKind<TResult extends BaseResult> = {
	name: string;
	/** One-sentence description of this step kind for exports, followed there by the step's scenario keys. */
	purpose?: string;
	/** Describes a step in prose, replacing both `purpose` and the list of keys. */
	describeStep?(result: TResult, step: number): string | null;
	compare(before: TResult, after: TResult, threshold: number): ComparisonEntry[];
	/**
	 * Returns the metrics used to rank runs and track them over time, most significant first. The `history` command
	 * passes a result without `requests`.
	 */
	computeScores?(result: TResult): Score[];
	/** Returns the most detailed rows, used when the result has no request records or they lack the outcome. */
	getCsvRows(result: TResult): CsvRow[];
	/** True if request records do not contain the test outcome. */
	hasOutcomeInRows?: boolean;
	vllmExport?: VllmExportOptions<TResult>;
	/** Converts another tool's JSON file into a result; returns null for an unrecognized file. */
	readDocument?(file: UnvalidatedObject): UnvalidatedObject | null;
	/** Converts another tool's JSON Lines file, recognized by its first line, into a result. */
	jsonLinesReader?: {
		matchesFirstLine(firstLine: UnvalidatedObject): boolean;
		read(rows: UnvalidatedObject[], isTruncated: boolean): UnvalidatedObject;
	};
};
