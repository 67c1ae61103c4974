import {formatCount} from '../base/format.ts';
import {isObject} from '../base/json.ts';
import {limits} from '../base/limits.ts';
import {parseSize} from '../base/size.ts';
import {formatSuggestion} from '../base/suggest.ts';
import {normalizeKeyName, truncateText} from '../base/text.ts';
import type {ScenarioPath} from '../steps/settings.ts';
import {ScenarioError} from '../steps/settings.ts';
import {
	describeSchema,
	getAlternatives,
	getEnumValues,
	getItemSchema,
	getProperties,
	type JsonSchema,
} from './json-schema.ts';

export const getLastKey = (path: ScenarioPath): string =>
	String(path.findLast(part => typeof part === 'string') ?? 'a scenario');

function describeValue(value: unknown): string {
	if (value === null || value === undefined) return 'nothing';
	if (Array.isArray(value)) return value.length === 0 ? 'an empty list' : `a list of ${formatCount(value.length)}`;
	if (isObject(value)) return 'keys with values';
	return typeof value === 'string' ? `"${truncateText(value, 40)}"` : String(value);
}

/** Returns a hint for input such as `50.000`, which is 50 or 50,000 depending on locale; otherwise the empty string. */
export const formatThousandsHint = (text: string): string =>
	/^[1-9]\d{0,2}(\.\d{3})+$/.test(text) ? ` If the point separates thousands, write ${text.replaceAll('.', '')}.` : '';

function createMismatchError(value: unknown, schema: JsonSchema, path: ScenarioPath): ScenarioError {
	const enumValues = getAlternatives(schema).flatMap(getEnumValues).map(String);
	const acceptsInteger = getAlternatives(schema).some(({type}) => type === 'integer');
	const hint =
		typeof value === 'string'
			? (acceptsInteger && formatThousandsHint(value)) || formatSuggestion(value, enumValues)
			: '';
	return new ScenarioError(
		path,
		`${getLastKey(path)} takes ${describeSchema(schema)}, not ${describeValue(value)}.${hint}`,
	);
}

export const formatUnknownKeyMessage = (key: string, validKeys: string[]): string =>
	`there is no key "${truncateText(key, 40)}".${formatSuggestion(normalizeKeyName(key), validKeys) || ` The keys here are ${validKeys.join(', ')}.`}`;

function coerceNumber(value: unknown, {type, minimum, exclusiveMinimum, maximum}: JsonSchema): number | undefined {
	let parsedNumber = value;
	if (typeof value === 'string') {
		if (type === 'integer') parsedNumber = parseSize(value);
		else if (/^\s*[+-]?(\d+\.?\d*|\.\d+)\s*$/.test(value)) parsedNumber = Number(value);
	}
	if (typeof parsedNumber !== 'number' || !(type === 'integer' ? Number.isInteger : Number.isFinite)(parsedNumber))
		return;
	if (typeof exclusiveMinimum === 'number' && parsedNumber <= exclusiveMinimum) return;
	return parsedNumber >= (minimum ?? parsedNumber) && parsedNumber <= (maximum ?? parsedNumber)
		? parsedNumber
		: undefined;
}

function coerceScalar(value: unknown, schema: JsonSchema): unknown {
	if (value === null) return schema.type === 'null' ? null : undefined;
	const enumValues = getEnumValues(schema);
	if (enumValues.length > 0)
		return enumValues.find(enumValue => normalizeKeyName(String(enumValue)) === normalizeKeyName(String(value)));
	if (schema.type === 'integer' || schema.type === 'number') return coerceNumber(value, schema);
	if (schema.type === 'string') return String(value);
	if (schema.type !== 'boolean') return undefined;
	if (/^(true|yes|on)$/i.test(String(value))) return true;
	return /^(false|no|off)$/i.test(String(value)) ? false : undefined;
}

/**
 * Splits a comma-separated list such as `256,512`. Throws for `65,536` or `32,000`, which are more likely single
 * numbers.
 */
function splitList(text: string, itemSchema: JsonSchema, path: ScenarioPath): string[] {
	const isRound = (part: string) =>
		!part.startsWith('0') && (Number(part) % 50 === 0 || Math.log2(Number(part)) % 1 === 0);
	const acceptsThousands = getAlternatives(itemSchema).some(
		({type, maximum}) => type === 'integer' && (maximum ?? 0) > limits.agents,
	);
	const ambiguousText = text
		.match(/(?<![\d.])\d{1,3}(,\d{3})+(?![\d.]| ?[km])/gi)
		?.find(digitGroups => digitGroups.includes(',0') || (acceptsThousands && !digitGroups.split(',').every(isRound)));
	if (!ambiguousText) return text.split(',').map(part => part.trim());
	const [asSingleNumber, asList] = [ambiguousText.replaceAll(',', ''), ambiguousText.replaceAll(',', ', ')].map(
		describeValue,
	);
	throw new ScenarioError(
		path,
		`${getLastKey(path)} has ${describeValue(ambiguousText)}. Write ${asSingleNumber} for one number, or ${asList} for a list.`,
	);
}

/** Selects from `objectSchemas`, such as the step schemas, the one whose `kind` matches `value`. */
function selectObjectSchema(
	value: Record<string, unknown>,
	objectSchemas: JsonSchema[],
	path: ScenarioPath,
): JsonSchema | undefined {
	const kindSchemas = objectSchemas.flatMap<JsonSchema>(objectSchema => getProperties(objectSchema).kind ?? []);
	if (kindSchemas.length === 0) return objectSchemas[0];
	const key = Object.keys(value).find(key => normalizeKeyName(key) === 'kind');
	if (key === undefined)
		throw new ScenarioError(path, `this step needs a kind: ${describeSchema({anyOf: kindSchemas})}.`);
	const kind = coerceToSchema(value[key], {anyOf: kindSchemas}, [...path, 'kind']);
	return objectSchemas.find(objectSchema => getProperties(objectSchema).kind?.const === kind);
}

function coerceObject(value: Record<string, unknown>, schema: JsonSchema, path: ScenarioPath): Record<string, unknown> {
	if (!schema.properties) return value;
	const fields = getProperties(schema);
	const coerced: Record<string, unknown> = {};
	for (const inputKey of Object.keys(value)) {
		const key = Object.hasOwn(fields, inputKey) ? inputKey : normalizeKeyName(inputKey);
		const field = Object.hasOwn(fields, key) ? fields[key] : undefined;
		if (!field) throw new ScenarioError([...path, key], formatUnknownKeyMessage(inputKey, Object.keys(fields)));
		if (key in coerced) throw new ScenarioError([...path, key], `${key} is there twice. Keep one.`);
		coerced[key] = coerceToSchema(value[inputKey], field, [...path, key]);
	}
	const missingKey = schema.required?.find(key => !(key in coerced));
	if (missingKey)
		throw new ScenarioError(path, `${missingKey} is missing. It takes ${describeSchema(fields[missingKey] ?? {})}.`);
	return coerced;
}

/**
 * Coerces user input (different letter case, `"16"`, `2,306`, `warm,cold`) to the type that `schema` requires, or
 * throws an error that describes the accepted values.
 */
export function coerceToSchema(value: unknown, schema: JsonSchema, path: ScenarioPath = []): unknown {
	const alternatives = getAlternatives(schema);
	if (isObject(value)) {
		const objectSchemas = alternatives.filter(alternative => alternative.type === 'object');
		const objectSchema = selectObjectSchema(value, objectSchemas, path);
		if (objectSchema) return coerceObject(value, objectSchema, path);
	} else if (!Array.isArray(value)) {
		const itemSchema = getItemSchema(schema);
		if (itemSchema && typeof value === 'string' && value.includes(','))
			return coerceToSchema(splitList(value, itemSchema, path), schema, path);
		for (const alternative of alternatives) {
			const scalar = coerceScalar(value, alternative);
			if (scalar !== undefined) return scalar;
		}
	} else {
		const arraySchema = alternatives.find(alternative => alternative.type === 'array');
		const isValidLength =
			arraySchema &&
			value.length >= (arraySchema.minItems ?? 0) &&
			value.length <= (arraySchema.maxItems ?? value.length);
		if (isValidLength)
			return value.map((item, index) => coerceToSchema(item, arraySchema.items as JsonSchema, [...path, index]));
	}
	throw createMismatchError(value, schema, path);
}
