import {compatibilityWorkload} from './compatibility/run.ts';
import {integrityWorkload} from './integrity/run.ts';
import {kvTransferWorkload} from './kv-transfer/run.ts';
import {loopWorkload} from './loop/run.ts';
import {matrixWorkload} from './matrix/run.ts';
import {needleWorkload} from './needle/run.ts';
import {sweepWorkload} from './sweep/run.ts';
import {teamWorkload} from './team/run.ts';
import {toolcallsWorkload} from './toolcalls/run.ts';
import type {StepWorkload} from './workload.ts';

export const workloads = [
	loopWorkload,
	toolcallsWorkload,
	matrixWorkload,
	needleWorkload,
	sweepWorkload,
	kvTransferWorkload,
	compatibilityWorkload,
	teamWorkload,
	integrityWorkload,
] as const;

export const getWorkloadKind = ({schema}: (typeof workloads)[number]): string => schema.shape.kind.value;

/**
 * Returns the workload for `kind` with its step type erased; the scenario schema has already validated a step's keys
 * against its `kind`.
 */
export const getWorkload = (kind: string) =>
	workloads.find(workload => getWorkloadKind(workload) === kind) as StepWorkload;
