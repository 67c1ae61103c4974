import type {core} from 'zod';
import {formatCount} from '../base/format.ts';
import {formatList} from '../base/format-list.ts';

/** A node of the scenario's JSON Schema. It describes the values that a key accepts, for any step kind. */
export type JsonSchema = core.JSONSchema.JSONSchema;

/** Returns the flattened members of a union schema, or `schema` itself. */
export const getAlternatives = (schema: JsonSchema): JsonSchema[] =>
	(schema.anyOf ?? schema.oneOf)?.flatMap(getAlternatives) ?? [schema];

export const getEnumValues = (schema: JsonSchema): unknown[] =>
	schema.enum ?? (schema.const === undefined ? [] : [schema.const]);

export const getProperties = (schema: JsonSchema) => (schema.properties ?? {}) as Record<string, JsonSchema>;

export const getItemSchema = (schema: JsonSchema) =>
	getAlternatives(schema).find(alternative => alternative.type === 'array')?.items as JsonSchema | undefined;

const formatAlternatives = (parts: string[]) => formatList(parts, 'or');

function describeRange({minimum, exclusiveMinimum, maximum, type}: JsonSchema): string {
	const formatBound = (value: number) => (Number.isInteger(value) ? formatCount(value) : String(value));
	const exclusiveLowerBound = typeof exclusiveMinimum === 'number' ? exclusiveMinimum : undefined;
	const lowerBound = type === 'integer' && exclusiveLowerBound !== undefined ? exclusiveLowerBound + 1 : minimum;
	const upperBoundText =
		maximum === undefined || maximum === Number.MAX_SAFE_INTEGER ? '' : ` up to ${formatBound(maximum)}`;
	if (lowerBound !== undefined && lowerBound > Number.MIN_SAFE_INTEGER)
		return ` from ${formatBound(lowerBound)}${upperBoundText}`;
	return exclusiveLowerBound === undefined
		? upperBoundText
		: ` above ${formatBound(exclusiveLowerBound)}${upperBoundText}`;
}

/** Describes the accepted values, such as "a whole number from 1 up to 4,096, auto or a list". */
export function describeSchema(schema: JsonSchema): string {
	const parts = getAlternatives(schema).flatMap(alternative => {
		if (getEnumValues(alternative).length > 0) return getEnumValues(alternative).map(String);
		if (alternative.type === 'integer') return `a whole number${describeRange(alternative)}`;
		if (alternative.type === 'number') return `a number${describeRange(alternative)}`;
		if (alternative.type === 'boolean') return ['true', 'false'];
		if (alternative.type === 'string') return 'text';
		if (alternative.type === 'object') return 'keys with values';
		if (alternative.type !== 'array') return [];
		return `a list${alternative.maxItems ? ` of ${alternative.minItems ?? 0} to ${formatCount(alternative.maxItems)}` : ''}`;
	});
	return formatAlternatives([...new Set(parts)]);
}
