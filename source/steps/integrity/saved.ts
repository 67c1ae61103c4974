import {getRunOrigin} from '../../render/origin.ts';
import {buildCsvRows, type SavedKind} from '../saved.ts';
import {compareIntegrity} from './compare.ts';
import type {IntegrityResult} from './schema.ts';

export const integritySaved: SavedKind<IntegrityResult> = {
	name: 'integrity',
	purpose: 'A task with a known answer: alone, at depth, after a cache hit and in a batch.',
	compare: compareIntegrity,
	getCsvRows: result => buildCsvRows('integrity', getRunOrigin(result), result.integrity),
	hasOutcomeInRows: true,
	vllmExport: {mixesRequests: true},
};
