import {type Redactor, redactionMask} from '../api/http/secrets.ts';
import {UserError} from '../base/errors.ts';
import {isObject, parseJson} from '../base/json.ts';
import type {JsonFields} from './optional-fields.ts';

/** Far deeper than any tool schema requires. */
const maxNestingDepth = 64;

export const isTooDeep = (value: unknown, depth = 0): boolean =>
	typeof value === 'object' &&
	value !== null &&
	(depth >= maxNestingDepth || Object.values(value).some(item => isTooDeep(item, depth + 1)));

export function parseExtraBody(text: string | undefined): JsonFields {
	const example = `'{"top_p": 0.9}'`;
	const fields = parseJson(text ?? '{}');
	if (fields === undefined) {
		throw new UserError(`--extra-body is not valid JSON. Quote it for the shell, like ${example}.`);
	}
	if (!isObject(fields)) throw new UserError(`--extra-body takes a JSON object, like ${example}.`);
	if (isTooDeep(fields)) throw new UserError(`--extra-body is nested more than ${maxNestingDepth} deep. Flatten it.`);
	const reservedKey = ['messages', 'prompt', 'stream', 'model'].find(key => key in fields);
	if (reservedKey)
		throw new UserError(`--extra-body cannot set "${reservedKey}", which turnscope needs for itself. Leave it out.`);
	return fields;
}

/**
 * Full paths of the request fields whose string values are non-secret settings. Array items have the array's path.
 * `user` and `cache_salt` are excluded: `user` identifies a person, and `cache_salt` protects a cache.
 */
const publicFields = new Set([
	'chat_template_kwargs.reasoning_effort',
	'chat_template_kwargs.thinking_mode',
	'guided_decoding_backend',
	'keep_alive',
	'prompt_cache_retention',
	'provider.data_collection',
	'provider.ignore',
	'provider.only',
	'provider.order',
	'provider.quantizations',
	'provider.sort',
	'reasoning.effort',
	'reasoning.summary',
	'reasoning_effort',
	'reasoning_format',
	'response_format.type',
	'samplers',
	'service_tier',
	'stop',
	'think',
	'thinking.type',
	'tool_choice',
	'tool_choice.type',
	'transforms',
	'verbosity',
]);

/** Returns a copy of a JSON value with `transform` applied to every string. */
function mapStrings(value: unknown, transform: (text: string, path: string) => string, path = ''): unknown {
	if (typeof value === 'string') return transform(value, path);
	if (Array.isArray(value)) return value.map(item => mapStrings(item, transform, path));
	if (!isObject(value)) return value;
	return Object.fromEntries(
		Object.entries(value).map(([key, item]) => [key, mapStrings(item, transform, path ? `${path}.${key}` : key)]),
	);
}

/**
 * A gateway may accept an API key in the body under any name, so every string outside `publicFields` is treated as a
 * secret.
 */
export function extractExtraBodySecrets(fields: JsonFields): {path: string; text: string}[] {
	const secrets: {path: string; text: string}[] = [];
	mapStrings(fields, (text, path) => {
		if (!publicFields.has(path) && text !== redactionMask) secrets.push({path, text});
		return text;
	});
	return secrets;
}

/** Serializes --extra-body for the result, with secrets masked. */
export function describeExtraBody(fields: JsonFields, redactor: Redactor): string {
	const maskedFields = mapStrings(fields, (text, path) => (publicFields.has(path) ? text : redactionMask));
	return redactor(JSON.stringify(maskedFields), 10_000);
}
