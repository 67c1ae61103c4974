import type {BaseResult} from '../schema/base-result.ts';
import type {StepRecords} from '../schema/run-log.ts';
import {compatibilityKind} from './compatibility/kind.ts';
import {integrityKind} from './integrity/kind.ts';
import type {StepKindAggregator, StepKindReporter} from './kind.ts';
import {kvTransferKind} from './kv-transfer/kind.ts';
import {loopKind} from './loop/kind.ts';
import {matrixKind} from './matrix/kind.ts';
import {needleKind} from './needle/kind.ts';
import {sweepKind} from './sweep/kind.ts';
import {teamKind} from './team/kind.ts';
import {toolcallsKind} from './toolcalls/kind.ts';

/** Step kinds, in the order of their sentences in a verdict and of their fields in a result file. */
const kindTable = [
	toolcallsKind,
	loopKind,
	teamKind,
	matrixKind,
	needleKind,
	sweepKind,
	kvTransferKind,
	compatibilityKind,
	integrityKind,
] as const;

type UnionToIntersection<Union> = (Union extends unknown ? (member: Union) => void : never) extends (
	intersection: infer All,
) => void
	? All
	: never;

/** The fields that all step kinds together add to a result. */
export type KindFields = UnionToIntersection<ReturnType<(typeof kindTable)[number]['createEmptyFields']>>;

/** A step kind with its record types erased, because the kind of a journal record is known only at run time. */
type AnyStepKind = StepKindReporter<BaseResult & KindFields> &
	StepKindAggregator<Partial<KindFields>, BaseResult & KindFields, StepRecords>;

export const stepKinds: readonly AnyStepKind[] = kindTable;

/**
 * Returns undefined for a step kind without an entry, which is valid: every level is summarised in `levels` regardless.
 */
export const findStepKind = (name: string): AnyStepKind | undefined => stepKinds.find(kind => kind.name === name);

export const createEmptyKindFields = (): KindFields =>
	Object.assign({}, ...stepKinds.map(kind => kind.createEmptyFields()));
