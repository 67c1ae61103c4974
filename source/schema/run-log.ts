import type * as z from 'zod';
import {computeRatio} from '../base/statistics.ts';
import type {BaseResult} from './base-result.ts';
import type {Provenance} from './fields.ts';
import type {Level, PlannedLevel} from './level.ts';
import type {RequestRecord, SucceededRequest} from './request.ts';
import type {ServerSample} from './telemetry.ts';

/** The journal records of one level, in arrival order. */
export type LevelLog = {
	step: number;
	index: number;
	kind: string;
	plan: PlannedLevel;
	params: unknown;
	started_s: number;
	/** End time of the level or, while it runs, the time of its latest record. */
	until_s: number;
	status: 'pending' | 'running' | 'done' | 'skipped' | 'interrupted';
	requests: RequestRecord[];
	rows: unknown[];
	overContextLengthCount: number;
	/** Intervals spent waiting for the server's counters; excluded from the level's duration. */
	pauses: {from_s: number; to_s: number}[];
	/** Starts with the last sample taken before the level began. */
	samples: ServerSample[];
	/** GPU energy, and the duration over which it was measured. */
	energy: {joules: number; duration_s: number};
};

/** A level as passed to a step's summary. `Params` and `Row` are the types that its workload recorded. */
export type LevelView<Params = unknown, Row = unknown> = {
	params: Params;
	summary: Level;
	/** Includes the hit rates derived from the server's counters. */
	requests: RequestRecord[];
	rows: Row[];
};

/** What a kind of step writes to the journal besides its requests. Its workload and its summary share this type. */
export type StepRecords = {
	/** Parameters of the entire step. */
	params: unknown;
	levelParams: unknown;
	row: unknown;
};

/** Infers a step kind's record types from its schemas, which are part of the journal format. */
export type InferStepRecords<Schemas extends Record<keyof StepRecords, z.ZodType>> = {
	[Key in keyof StepRecords]: z.infer<Schemas[Key]>;
};

export type StepView<Records extends StepRecords = StepRecords> = {
	params: Records['params'];
	/** Only the levels that have started. */
	levels: LevelView<Records['levelParams'], Records['row']>[];
	server: BaseResult['server'];
	provenance: Provenance;
};

/** If most requests failed, a level needs this many successes per stream to be representative. */
const minSuccessesPerStream = 5;

/** Whether so few requests succeeded that their speeds reflect a lighter load than planned. */
export const hasTooFewSuccesses = ({requests_ok, requests_failed, concurrency}: Level): boolean =>
	requests_ok < minSuccessesPerStream * concurrency && requests_failed > Math.max(requests_ok, minSuccessesPerStream);

export const isSucceeded = (request: RequestRecord): request is SucceededRequest => request.outcome === 'ok';
export const isFailed = ({outcome}: Pick<RequestRecord, 'outcome'>): boolean =>
	outcome === 'error' || outcome === 'timeout';

/** Groups `requests` by level and returns a function that looks up one level's requests. */
export function createLevelLookup<Request extends Pick<RequestRecord, 'step' | 'level_index'>>(
	requests: readonly Request[],
): (level: Pick<Level, 'step' | 'index'>) => Request[] {
	const groups = Map.groupBy(requests, request => `${request.step} ${request.level_index}`);
	return ({step, index}) => groups.get(`${step} ${index}`) ?? [];
}

/** Prompt tokens not served from the cache. Assumes a perfect cache if the server reports no cached tokens. */
export const countUncachedTokens = ({prompt_tokens, cached_tokens, expected_cached_tokens}: RequestRecord): number =>
	Math.max(0, (prompt_tokens ?? 0) - (cached_tokens ?? expected_cached_tokens ?? 0));

export const isProbe = (level: Level): boolean => level.role === 'probe';

/** TPOT in seconds. Null for a buffered response (no decode rate), whose TPOT would be nearly 0. */
export const computeTpot = ({e2e_s, ttft_s, output_tokens, decode_tok_s}: RequestRecord): number | null =>
	e2e_s === null || ttft_s === null || output_tokens === null || decode_tok_s === null
		? null
		: computeRatio(e2e_s - ttft_s, output_tokens - 1);
