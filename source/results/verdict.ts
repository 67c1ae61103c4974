import {computeVerdict, type Verdict, type VerdictPolicy} from '../schema/verdict.ts';
import {findModeDefinition} from './all-modes.ts';
import type {Result} from './schema.ts';

/** A slow server, a missed SLO or a drop in cache hit rate is a measurement of a run, so it does not fail the run. */
const runPolicy: VerdictPolicy = {
	gatingIds: ['finished', 'requests', 'text', 'tool_calls', 'client', 'integrity', 'recall', 'requirement'],
	requiredIds: ['requirement'],
};

/** Every failed claim fails a check, and so does a criterion that the user set and that could not be measured. */
export const checkPolicy: VerdictPolicy = {requiredIds: ['requirement', 'slo', 'baseline']};

export const computeResultVerdict = (result: Result): Verdict =>
	computeVerdict(result.claims, result.gate ? checkPolicy : (findModeDefinition(result)?.verdictPolicy ?? runPolicy));

export const hasBlockingClaims = (result: Result): boolean => computeResultVerdict(result).blockingClaims.length > 0;
