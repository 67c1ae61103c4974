import {createEmptyRun} from '../schema/empty.ts';
import {createEmptyKindFields} from '../steps/all-kinds.ts';
import type {Result} from './schema.ts';

/** Creates an empty result with its fields in the order of a saved file. */
export function createEmptyResult(): Result {
	const {watch, requests, telemetry, client, ...leadingFields} = createEmptyRun();
	return {...leadingFields, ...createEmptyKindFields(), watch, requests, telemetry, client};
}
