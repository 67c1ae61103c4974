import {existsSync, statSync} from 'node:fs';
import {basename, dirname, extname, isAbsolute, join, parse} from 'node:path';
import * as z from 'zod';
import {UserError} from '../base/errors.ts';
import {readLargeJson} from '../base/files/large-json.ts';
import {createFileTooLargeError, readTextFile} from '../base/files/read.ts';
import {getArrayByPath, isObject, parseJson} from '../base/json.ts';
import {limits} from '../base/limits.ts';
import {expandHome} from '../base/platform.ts';
import {formatSuggestion} from '../base/suggest.ts';
import {normalizeKeyName} from '../base/text.ts';
import type {ScenarioOverride} from '../modes/options.ts';
import {getWorkload} from '../steps/all-workloads.ts';
import type {ScenarioPath} from '../steps/settings.ts';
import {ScenarioError} from '../steps/settings.ts';
import {builtInProfiles, builtInScenarios} from './built-in.ts';
import {coerceToSchema, getLastKey} from './coerce.ts';
import {type ParsedDocument, parseYaml} from './document.ts';
import {getAlternatives, getItemSchema, getProperties, type JsonSchema} from './json-schema.ts';
import {generateFileNotices, generateOverrideNotices, getExplicitKeys} from './notices.ts';
import {applyOverride, type RawStep} from './overrides.ts';
import {type Scenario, scenarioSchema} from './schema.ts';

const scenarioJsonSchema = z.toJSONSchema(scenarioSchema, {io: 'input'});

type ScenarioSource = ParsedDocument & {file: string; directory: string | null};

async function readScenarioFile(file: string): Promise<ParsedDocument> {
	if (/\.(csv|tsv)$/i.test(file))
		throw new UserError(`${file} is a profile. Run it with: typical --set profile=${file}`);
	if (/\.(jsonl|ndjson)(\.gz|\.zst)?$/i.test(file))
		throw new UserError(`${file} is not a scenario. Turn a trace into one with turnscope import.`);
	// Only a result file may exceed `limits.scenarioBytes`, and it can exceed the maximum string length.
	const isOversized = /\.json$/i.test(file) && statSync(file).size > limits.scenarioBytes;
	const text = isOversized ? '' : await readTextFile(file, limits.scenarioBytes);
	const json = isOversized
		? await readLargeJson(file, limits.resultBytes)
		: text.includes('"schema_version"') && parseJson(text);
	if (isObject(json) && 'schema_version' in json) {
		const {scenario} = json;
		if (!isObject(scenario) || getArrayByPath(scenario.steps).length === 0)
			throw new UserError(`${file} is a result with no scenario to run again. Open it with turnscope show.`);
		return {value: scenario, getLineNumber: () => null};
	}
	if (isOversized) throw createFileTooLargeError(file, limits.scenarioBytes);
	return parseYaml(text, file);
}

async function openScenarioSource(nameOrPath: string): Promise<ScenarioSource> {
	const isFile = existsSync(nameOrPath);
	const name = isFile ? nameOrPath : nameOrPath.toLowerCase();
	const builtInText = builtInScenarios.get(name);
	if (builtInText) return {...parseYaml(builtInText, name), file: name, directory: null};
	if (isFile) return {...(await readScenarioFile(nameOrPath)), file: nameOrPath, directory: dirname(nameOrPath)};
	const hint = formatSuggestion(basename(nameOrPath, extname(nameOrPath)), [...builtInScenarios.keys()]);
	throw new UserError(`There is no scenario or file "${nameOrPath}".${hint || ' See turnscope list.'}`);
}

/** Receives a notice about user input that has no effect. */
type NoticeCallback = (notice: string) => void;

const formatSourceLocation = ({file, directory, getLineNumber}: ScenarioSource, path: ScenarioPath): string => {
	const line = directory === null ? null : getLineNumber(path);
	return line === null ? file : `${file}:${line}`;
};

/** Expands `~` itself, because no shell expands it in a scenario file and only some do in `--set KEY=~/…`. */
function resolveUserPath(directory: string | null, inputPath: string): string {
	const path = expandHome(inputPath);
	return isAbsolute(path) ? path : join(directory ?? '', path);
}

async function resolveProfile(step: RawStep, directory: string | null, onNotice: NoticeCallback): Promise<void> {
	const {profile} = step;
	if (typeof profile !== 'string') return;
	step.profile = basename(profile);
	if (step.trace) return;
	const file = resolveUserPath(directory, profile);
	const builtInText = directory === null || !existsSync(file) ? builtInProfiles.get(profile) : undefined;
	const {describeIgnoredColumns, parseProfile} = await import('./profile.ts');
	const text = builtInText ?? (await readTextFile(file, limits.scenarioBytes));
	step.trace = parseProfile(text, file);
	for (const notice of describeIgnoredColumns(text, file)) onNotice(notice);
}

async function resolveFrom(step: RawStep, directory: string | null, onNotice: NoticeCallback): Promise<void> {
	const {from} = step;
	if (typeof from !== 'string') return;
	step.from = basename(from);
	if (step.trace) return;
	const {readRecordedTraffic} = await import('./recorded-traffic.ts');
	const loadWithoutFrom = (file: string) => loadScenario(file, [], onNotice, {shouldResolveFrom: false});
	step.trace = await readRecordedTraffic(resolveUserPath(directory, from), loadWithoutFrom, onNotice);
}

/** A scenario loaded through `from` may not itself use `from`, which prevents reference cycles. */
type ScenarioLoadOptions = {shouldResolveFrom: boolean};

async function resolveScenario(
	source: ScenarioSource,
	overrides: ScenarioOverride[],
	onNotice: NoticeCallback,
	{shouldResolveFrom}: ScenarioLoadOptions,
): Promise<Scenario> {
	const {value, file, directory} = source;
	if (!isObject(value))
		throw new ScenarioError([], 'a scenario has a name and steps. See one with: turnscope list agents');
	const hasName = Object.keys(value).some(key => normalizeKeyName(key) === 'name');
	const coerced = coerceToSchema(hasName ? value : {name: parse(file).name, ...value}, scenarioJsonSchema) as {
		steps: RawStep[];
	};

	const stepSchemas = getAlternatives(
		getItemSchema(getProperties(scenarioJsonSchema).steps as JsonSchema) as JsonSchema,
	);
	const isBuiltIn = directory === null;
	const explicitKeys = coerced.steps.map(step => (isBuiltIn ? [] : getExplicitKeys(step, stepSchemas)));
	for (const override of overrides) applyOverride(coerced.steps, stepSchemas, override);
	const getBaseDirectory = (key: string) => (overrides.some(({keys}) => keys[0] === key) ? '.' : directory);
	for (const step of coerced.steps) {
		await resolveProfile(step, getBaseDirectory('profile'), onNotice);
		if (shouldResolveFrom) await resolveFrom(step, getBaseDirectory('from'), onNotice);
	}

	const parsed = scenarioSchema.safeParse(coerced);
	if (!parsed.success) {
		const {path, message} = parsed.error.issues[0] as z.core.$ZodIssue;
		throw new ScenarioError(path, `${getLastKey(path)}: ${message}`);
	}
	const {$schema: _, ...scenario} = parsed.data;
	const overriddenKeys = overrides.flatMap(({keys}) => keys);
	for (const [kind, steps] of Map.groupBy(scenario.steps, step => step.kind))
		getWorkload(kind).applyOverrides?.(steps, overriddenKeys);
	for (const [index, step] of scenario.steps.entries()) getWorkload(step.kind).validate?.(step, ['steps', index]);
	for (const {step, key, reason} of generateFileNotices(scenario, explicitKeys, overrides))
		onNotice(`${formatSourceLocation(source, ['steps', step, key])}: ${key} ${reason}`);
	for (const notice of generateOverrideNotices(scenario, overrides)) onNotice(notice);
	return scenario;
}

/**
 * Loads a built-in scenario, a YAML or JSON file, or a saved result's scenario, and applies `overrides` and defaults.
 */
export async function loadScenario(
	nameOrPath: string,
	overrides: ScenarioOverride[] = [],
	onNotice: NoticeCallback = () => {},
	options: ScenarioLoadOptions = {shouldResolveFrom: true},
): Promise<Scenario> {
	const source = await openScenarioSource(nameOrPath);
	try {
		return await resolveScenario(source, overrides, onNotice, options);
	} catch (error) {
		if (!(error instanceof ScenarioError)) throw error;
		throw new UserError(`${formatSourceLocation(source, error.path)}: ${error.message}`);
	}
}
