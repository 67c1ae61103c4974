import {getArrayByPath, getSizeByPath, getStringByPath} from '../base/json.ts';
import type {ModelListing} from './engine.ts';

/** Returns the entries of a `/v1/models` response that have an `id`. */
export const getModelEntries = (json: unknown): unknown[] =>
	getArrayByPath(json, 'data').filter(entry => getStringByPath(entry, 'id'));

const getAliases = (entry: unknown) => [
	...getArrayByPath(entry, 'aliases'),
	...getArrayByPath(entry, 'meta.llamaswap.aliases'),
];

export const findEntryByName = (entries: unknown[], name: string | null): unknown =>
	entries.find(entry => getStringByPath(entry, 'id') === name) ??
	entries.find(entry => getAliases(entry).includes(name));

/** Servers that load models on demand report the load state in `status.value`. */
export const isLoaded = (entry: unknown): boolean => getStringByPath(entry, 'status.value') === 'loaded';

export const isLoadedOnDemand = (entry: unknown): boolean => getStringByPath(entry, 'status.value') !== null;

/** A server that loads on demand also lists the models that are not loaded. */
export const isUnloadedEntry = (entry: unknown): boolean => isLoadedOnDemand(entry) && !isLoaded(entry);

const contextLengthFields = ['max_model_len', 'context_length', 'context_window', 'max_input_tokens'];

const getEntryContextLength = (entry: unknown) =>
	contextLengthFields.map(field => getSizeByPath(entry, field)).find(Boolean) ?? null;

/** A LoRA adapter inherits the context length of its `parent` model. */
export function getListedContextLength({entry, entries}: ModelListing): number | null {
	return (
		getEntryContextLength(entry) ?? getEntryContextLength(findEntryByName(entries, getStringByPath(entry, 'parent')))
	);
}
