import {isDeepStrictEqual} from 'node:util';
import type {ScenarioOverride} from '../modes/options.ts';
import {getWorkload} from '../steps/all-workloads.ts';
import {getProperties, type JsonSchema} from './json-schema.ts';
import type {RawStep} from './overrides.ts';
import type {Scenario} from './schema.ts';

const getIneffectiveKeys = (step: Scenario['steps'][number]) =>
	getWorkload(step.kind).findIneffectiveKeys?.(step) ?? {};

/**
 * Returns the keys of `step` that the user set explicitly. A saved step contains every default, and those keys are
 * excluded.
 */
export function getExplicitKeys(step: RawStep, stepSchemas: JsonSchema[]): string[] {
	const fields = getProperties(
		stepSchemas.find(stepSchema => getProperties(stepSchema).kind?.const === step.kind) ?? {},
	);
	const isSaved = Object.entries(fields).every(([key, field]) => field.default === undefined || key in step);
	if (!isSaved) return Object.keys(step);
	// If the step has a saved `trace`, `profile` only records the name of its source file.
	const isDefaultValue = (key: string) =>
		key === 'profile' ? 'trace' in step : isDeepStrictEqual(step[key], fields[key]?.default);
	return Object.keys(step).filter(key => !isDefaultValue(key));
}

/** Yields the keys in the user's file that have no effect. `explicitKeys` lists the keys per step. */
export function* generateFileNotices(
	{steps}: Scenario,
	explicitKeys: string[][],
	overrides: ScenarioOverride[],
): Generator<{step: number; key: string; reason: string}> {
	for (const [index, step] of steps.entries()) {
		const keys = (explicitKeys[index] ?? []).filter(key => !overrides.some(({keys: [firstKey]}) => firstKey === key));
		const reasons = getIneffectiveKeys(step);
		if (keys.includes('trace')) reasons.profile = 'has no effect: the trace beside it is used.';
		for (const key of keys) {
			const reason = reasons[key];
			if (reason) yield {step: index, key, reason};
		}
	}
}

const traceSourceKeys = ['profile', 'trace'];

const overridesEarlier = (later: ScenarioOverride, earlier: ScenarioOverride) =>
	later.keys.every((key, depth) => key === earlier.keys[depth]) ||
	[later, earlier].every(({keys: [firstKey = '']}) => traceSourceKeys.includes(firstKey));

/** Yields a notice for each override that has no effect on any step. */
export function* generateOverrideNotices({steps}: Scenario, overrides: ScenarioOverride[]): Generator<string> {
	for (const [index, override] of overrides.entries()) {
		const [key = ''] = override.keys;
		const later = overrides.slice(index + 1).find(otherOverride => overridesEarlier(otherOverride, override));
		const reasons = steps.filter(step => key in step).map(step => getIneffectiveKeys(step)[key]);
		if (later)
			yield `${override.flag} has no effect: ${later.flag === override.flag ? 'a later one' : later.flag} replaces it.`;
		else if (reasons.length > 0 && reasons.every(Boolean)) yield `${override.flag} ${reasons[0]}`;
	}
}
