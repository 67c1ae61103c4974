import type {BaseResult} from '../schema/base-result.ts';
import type {KindFields} from './all-kinds.ts';
import {compatibilitySaved} from './compatibility/saved.ts';
import {integritySaved} from './integrity/saved.ts';
import {kvTransferSaved} from './kv-transfer/saved.ts';
import {loopSaved} from './loop/saved.ts';
import {matrixSaved} from './matrix/saved.ts';
import {needleSaved} from './needle/saved.ts';
import type {SavedKind} from './saved.ts';
import {sweepSaved} from './sweep/saved.ts';
import {teamSaved} from './team/saved.ts';
import {toolcallsSaved} from './toolcalls/saved.ts';

/** Step kinds in the order in which a comparison lists them. */
export const savedKinds: readonly SavedKind<BaseResult & KindFields>[] = [
	toolcallsSaved,
	compatibilitySaved,
	integritySaved,
	loopSaved,
	teamSaved,
	matrixSaved,
	needleSaved,
	sweepSaved,
	kvTransferSaved,
];

export const findSavedKind = (name: string | undefined) => savedKinds.find(kind => kind.name === name);
