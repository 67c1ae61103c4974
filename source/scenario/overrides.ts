import {UserError} from '../base/errors.ts';
import {isObject} from '../base/json.ts';
import type {ScenarioOverride} from '../modes/options.ts';
import {ScenarioError} from '../steps/settings.ts';
import {coerceToSchema, formatUnknownKeyMessage} from './coerce.ts';
import {parseYaml} from './document.ts';
import {getProperties, type JsonSchema} from './json-schema.ts';

export type RawStep = Record<string, unknown>;

/** Lists every settable key with its schema, including nested keys such as `slo.ttft_s` in addition to `slo`. */
const listSettableKeys = (schema: JsonSchema, prefix = ''): [string, JsonSchema][] =>
	Object.entries(getProperties(schema))
		.filter(([key]) => key !== 'kind')
		.flatMap(([key, field]) => [
			[prefix + key, field] as [string, JsonSchema],
			...listSettableKeys(field, `${prefix}${key}.`),
		]);

function setNestedValue(target: RawStep, [key = '', ...remainingKeys]: string[], value: unknown): void {
	if (remainingKeys.length > 0 && !isObject(target[key])) target[key] = {};
	if (remainingKeys.length > 0) setNestedValue(target[key] as RawStep, remainingKeys, value);
	else target[key] = value;
}

/** Sets the overridden key in every step whose kind accepts it. */
export function applyOverride(steps: RawStep[], stepSchemas: JsonSchema[], override: ScenarioOverride): void {
	const {flag, keys, text, isDefault} = override;
	const name = keys.join('.');
	const settableKeysByKind = new Map(
		stepSchemas.map(kind => [getProperties(kind).kind?.const as unknown, new Map(listSettableKeys(kind))]),
	);
	let isApplied = false;
	for (const step of steps) {
		const schema = settableKeysByKind.get(step.kind)?.get(name);
		if (!schema) continue;
		try {
			// String values bypass the YAML parser, because a file name may contain YAML metacharacters.
			setNestedValue(
				step,
				keys,
				coerceToSchema(schema.type === 'string' ? text : parseYaml(text, flag).value, schema, keys),
			);
		} catch (error) {
			throw error instanceof ScenarioError ? new UserError(`${flag}: ${error.message}`) : error;
		}
		if (name === 'profile' || name === 'from') delete step.trace;
		if (name === 'trace') for (const source of ['profile', 'from']) delete step[source];
		isApplied = true;
	}
	if (isApplied) return;

	const acceptingKinds = [...settableKeysByKind].filter(([, keys]) => keys.has(name)).map(([kind]) => kind);
	if (acceptingKinds.length > 0) {
		if (isDefault) return;
		throw new UserError(
			`${flag} applies to ${acceptingKinds.join(' and ')} steps, and this scenario has none. Leave it out.`,
		);
	}
	const validKeys = new Set(steps.flatMap(step => [...(settableKeysByKind.get(step.kind)?.keys() ?? [])]));
	throw new UserError(`${flag}: ${formatUnknownKeyMessage(name, [...validKeys])}`);
}
