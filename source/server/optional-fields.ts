import type {JsonFields} from '../api/protocols/conversation.ts';
import type {Protocol} from '../api/protocols/protocol.ts';
import {getByPath, isObject} from '../base/json.ts';

export type {JsonFields};

/** Deep-merges `changes` into `base`; a null value removes the field. */
export function mergeFields(base: JsonFields, changes: JsonFields): JsonFields {
	const fields = {...base};
	for (const [key, value] of Object.entries(changes)) {
		const existingValue = fields[key];
		if (value === null) delete fields[key];
		else if (isObject(existingValue) && isObject(value)) fields[key] = mergeFields(existingValue, value);
		else fields[key] = value;
	}
	return fields;
}

/** Marker in `dropped_fields` for a chat template that rejects or ignores system messages. */
export const systemRoleMarker = 'the system role';

/** Removes `droppedFields`. A field that has a newer name is sent under that name instead. */
export function omitDroppedFields({renamedField}: Protocol, fields: JsonFields, droppedFields: string[]): JsonFields {
	const keptFields = {...fields};
	for (const name of droppedFields) {
		if (name === renamedField?.name && name in keptFields) keptFields[renamedField.newName] = keptFields[name];
		const [outerKey = name, innerKey] = name.split('.');
		const container = keptFields[outerKey];
		if (innerKey === undefined) delete keptFields[name];
		else if (isObject(container)) keptFields[outerKey] = mergeFields(container, {[innerKey]: null});
	}
	return keptFields;
}

/** Lists the droppable fields, in ascending order of importance to the measurement. */
export function listDroppableFields({dropOrder}: Protocol, optionalFields: JsonFields): string[] {
	const {first = [], last = []} = dropOrder ?? {};
	const names = Object.keys(optionalFields).sort((a, b) => last.indexOf(a) - last.indexOf(b));
	return [...first.filter(path => getByPath(optionalFields, path) !== undefined), ...names];
}

/**
 * Finds the field that an error message rejects: the first one named, since some errors go on to echo the entire
 * request.
 */
export function findRejectedField({renamedField}: Protocol, message: string, candidates: string[]): string | undefined {
	if (renamedField?.errorPattern.test(message)) return renamedField.name;
	const getFirstOffset = (name: string) => {
		const offsets = name.split('.').map(part => message.indexOf(part));
		return Math.min(...offsets.filter(offset => offset >= 0));
	};
	return candidates
		.filter(name => Number.isFinite(getFirstOffset(name)))
		.sort((a, b) => getFirstOffset(a) - getFirstOffset(b))[0];
}
