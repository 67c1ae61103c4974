import {readFileSync} from 'node:fs';
import {fileURLToPath} from 'node:url';
import * as z from 'zod';
import {resultSchema} from '../../source/results/schema.ts';
import {scenarioSchema} from '../../source/scenario/schema.ts';

export const getReleasedFixturePath = name =>
	fileURLToPath(new URL(`../../fixtures/released/1/${name}`, import.meta.url));

export const readReleasedJson = name => JSON.parse(readFileSync(getReleasedFixturePath(name), 'utf8'));

const getVariants = schema => schema.anyOf?.flatMap(getVariants) ?? schema.oneOf?.flatMap(getVariants) ?? [schema];

/** Mutates `schema` so that it requires only the fields that `releasedSchema` also required. */
function relaxRequiredFields(schema, releasedSchema) {
	for (const variant of getVariants(schema)) {
		const releasedVariant = getVariants(releasedSchema).find(({type}) => type === variant.type);
		if (!releasedVariant) continue;
		variant.required &&= variant.required.filter(key => releasedVariant.required?.includes(key));
		for (const [key, field] of Object.entries(variant.properties ?? {})) {
			if (releasedVariant.properties?.[key]) relaxRequiredFields(field, releasedVariant.properties[key]);
		}
		for (const key of ['items', 'additionalProperties']) {
			if (variant[key] && releasedVariant[key]) relaxRequiredFields(variant[key], releasedVariant[key]);
		}
	}
}

/**
 * Builds the JSON Schema published in docs/. The result schema covers files of every release, so fields added later are
 * optional.
 */
export function buildPublishedSchema(name) {
	const generated = z.toJSONSchema(name === 'result' ? resultSchema : scenarioSchema, {io: 'input'});
	// Zod reuses one object for a repeated subschema; deep-copy it so that each occurrence can be mutated independently.
	const schema = JSON.parse(JSON.stringify(generated));
	if (name === 'result') relaxRequiredFields(schema, readReleasedJson('result.schema.json'));
	return schema;
}

const lowerBounds = ['minimum', 'exclusiveMinimum', 'minItems', 'minLength'];
const upperBounds = ['maximum', 'exclusiveMaximum', 'maxItems', 'maxLength'];

const getAllowedValues = schema => ('const' in schema ? [schema.const] : schema.enum);

function findVariantBreakingChanges(oldSchema, newSchema, path) {
	const breakingChanges = [];
	const recordIfBreaking = (isBreaking, description) => isBreaking && breakingChanges.push(`${path}: ${description}`);
	const allowedValues = getAllowedValues(newSchema);
	recordIfBreaking(
		allowedValues && !getAllowedValues(oldSchema)?.every(value => allowedValues.includes(value)),
		'fewer values',
	);
	for (const key of lowerBounds)
		recordIfBreaking(key in newSchema && !(newSchema[key] <= oldSchema[key]), `a higher ${key}`);
	for (const key of upperBounds)
		recordIfBreaking(key in newSchema && !(newSchema[key] >= oldSchema[key]), `a lower ${key}`);
	recordIfBreaking(newSchema.pattern && newSchema.pattern !== oldSchema.pattern, 'another pattern');
	recordIfBreaking(
		newSchema.additionalProperties === false && oldSchema.additionalProperties !== false,
		'other keys are refused',
	);
	for (const key of newSchema.required ?? [])
		recordIfBreaking(!oldSchema.required?.includes(key), `${key} is required`);
	for (const [key, field] of Object.entries(oldSchema.properties ?? {})) {
		if (newSchema.properties?.[key])
			breakingChanges.push(...findBreakingChanges(field, newSchema.properties[key], `${path}.${key}`));
		else breakingChanges.push(`${path}: ${key} is gone`);
	}
	for (const key of ['items', 'additionalProperties', 'propertyNames']) {
		if (newSchema[key]) breakingChanges.push(...findBreakingChanges(oldSchema[key] || {}, newSchema[key], `${path}[]`));
	}
	return breakingChanges;
}

const splitVariantsByType = schema =>
	getVariants(schema).flatMap(variant => [variant.type].flat().map(type => ({...variant, type})));

/** Lists what the JSON Schema `oldSchema` describes or allows and `newSchema` does not. */
export function findBreakingChanges(oldSchema, newSchema, path = '') {
	return splitVariantsByType(oldSchema).flatMap(variant => {
		const compatibleTypes = [undefined, variant.type, ...(variant.type === 'integer' ? ['number'] : [])];
		const [minBreakingChanges] = splitVariantsByType(newSchema)
			.filter(({type}) => compatibleTypes.includes(type))
			.map(candidate => findVariantBreakingChanges(variant, candidate, path))
			.sort((a, b) => a.length - b.length);
		return minBreakingChanges ?? [`${path}: no longer ${variant.type ?? 'anything'}`];
	});
}
