import type {DiffExcerpt} from '../base/text-diff.ts';
import type {Section} from '../render/view-model.ts';
import type {BaseResult} from '../schema/base-result.ts';
import type {Claim} from '../schema/claims.ts';
import type {RunActivity, RunRecord} from '../schema/records.ts';
import type {FindingRule} from '../schema/rule.ts';
import type {Advice, Server} from '../schema/server.ts';
import type {TapLiveState} from '../schema/tap.ts';
import type {VerdictPolicy} from '../schema/verdict.ts';
import type {CsvRow} from '../steps/saved.ts';

/** The state of the run's aggregator. `now_s` is the time of the latest record. */
export type AggregationContext = {now_s: number; server: Server; advice: Advice | null};

/** Aggregates records into the result fields that belong to one mode. */
export type ModeAggregator = {
	/** Receives every record after the run header. `context.server` is the server before `record` is applied. */
	addRecord(record: RunRecord, context: AggregationContext): void;
	getSection(context: AggregationContext): Partial<BaseResult>;
	/** Discards what was derived from the server samples since `since_s`. */
	discardSince?(since_s: number): void;
	/** Attaches a prompt excerpt to the preceding record. Excerpts appear only in the live state. */
	addExcerpt?(excerpt: DiffExcerpt): void;
	getLiveState?(activity: RunActivity): {tap: TapLiveState};
};

/**
 * A mode that observes other clients' traffic instead of running steps. The dashboard loads every definition before its
 * first frame, so a definition does not import zod. Jobs are listed separately, in `run/all-jobs.ts`.
 */
export type ModeDefinition = {
	createAggregator(): ModeAggregator;
	findingRules: FindingRule[];
	/** Returns all claims of the mode. The first answers the mode's question. `result.findings` is complete. */
	buildClaims(result: BaseResult): Claim[];
	verdictPolicy: VerdictPolicy;
	buildSections(result: BaseResult): Section[];
	/** Each call of the returned function gives the progress lines added since the previous call. */
	createProgressFormatter(): (result: BaseResult) => string[];
	/** If true, the mode's progress lines have their own timestamps and replace the generic ones. */
	replacesGenericProgress?: boolean;
	/** The "Workload" entry of exported documents. */
	workloadDescription: string;
	getCsvRows?(result: BaseResult): CsvRow[];
};
