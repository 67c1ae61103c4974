import * as z from 'zod';
import {UserError} from '../base/errors.ts';
import {limits} from '../base/limits.ts';
import {parseSize} from '../base/size.ts';
import {formatSuggestion} from '../base/suggest.ts';

const faultKinds = ['429', '503', 'stream_error', 'cut', 'empty', 'stall'] as const;
export type InjectedFault = (typeof faultKinds)[number];

const parserFaults = [
	'strips_whitespace',
	'stringifies_values',
	'merges_streamed_calls',
	'cuts_at_split_character',
	'buffers_arguments',
	'loses_call_in_reasoning',
	'ends_at_marker',
	'fails_with_many_tools',
	'ignores_required',
	'corrupts_on_cache_hit',
] as const;
export type ParserFault = (typeof parserFaults)[number];

const apiNames = ['chat', 'messages', 'responses'] as const;

const rateSchema = z.number().min(0.001).max(1e9);

/** The defaults model a 27B model on one 32 GB GPU. */
const settingsSchema = z.strictObject({
	model: z.string().min(1).default('simulated-27b'),
	/** Affects only the logprobs of generated tokens. `other` is a different model with the same tokenizer. */
	weights: z.enum(['bf16', 'q8', 'q4', 'other']).default('bf16'),
	logprobs: z.enum(['on', 'ignore', 'reject']).default('on'),
	window: z.int().min(2).max(limits.promptTokens).default(32_768),
	pool_tokens: z.int().min(1).max(1e9).default(49_152),
	/** KV cache capacity that /metrics reports: null reports `pool_tokens`, 0 reports none. */
	claimed_pool_tokens: z.int().min(0).nullable().default(null),
	block_size: z.int().min(1).default(16),
	slots: z.int().min(1).default(256),
	prefill_tok_s: rateSchema.default(8000),
	prefill_chunk_tokens: z.int().min(1).default(2048),
	decode_tok_s: rateSchema.default(61),
	/** Fraction by which each additional stream lengthens a decode step. */
	batch_slowdown: z.number().min(0).default(0.03),
	/** Context length at which the prefill rate halves; 0 for a constant rate. */
	prefill_halving_tokens: z.int().min(0).default(0),
	/** Total context length of all streams at which the decode rate halves; 0 for a constant rate. */
	decode_halving_tokens: z.int().min(0).default(0),
	speed: rateSchema.default(1),
	prefix_caching: z.boolean().default(true),
	/** A cache hit can end only at a multiple of this many tokens; 0 allows any block boundary. */
	checkpoint_tokens: z.int().min(0).default(0),
	report_cached: z.boolean().default(true),
	metrics: z.boolean().default(true),
	tokenize: z.boolean().default(true),
	tool_parser: z.enum(['on', 'text', 'reject']).default('on'),
	parser_faults: z.array(z.enum(parserFaults)).default([]),
	apis: z.array(z.enum(apiNames)).default([...apiNames]),
	reasoning: z.boolean().default(false),
	strip_reasoning: z.boolean().default(false),
	/** Server default for the chat template argument `preserve_thinking`. */
	preserve_thinking: z.boolean().default(false),
	second_system: z.enum(['keep', 'refuse', 'drop']).default('keep'),
	tools_position: z.enum(['before_system', 'after_system']).default('before_system'),
	other_tools: z.enum(['keep', 'skip']).default('keep'),
	strip_billing_line: z.boolean().default(false),
	api_key: z.string().default(''),
	kv_connector: z.boolean().default(true),
	kv_gb_s: rateSchema.default(10),
	kv_bytes_per_token: z.int().min(1).default(98_304),
	/** A second port, for clients that expect Mooncake's /query on a port separate from the API; 0 for none. */
	bootstrap_port: z.int().min(0).max(65_535).default(0),
	fault_rate: z.number().min(0).max(1).default(0),
	faults: z
		.array(z.enum(faultKinds))
		.min(1)
		.default([...faultKinds]),
	/** The conditions under which the output is replaced as `corruption` says. */
	corrupt_when: z.array(z.enum(['always', 'depth', 'cached', 'batch'])).default([]),
	corruption: z.enum(['repetition', 'mixed_scripts', 'tokenizer_markers', 'wrong_digits']).default('repetition'),
	/** The prompt size above which the condition `depth` holds. */
	corrupt_depth_tokens: z.int().min(0).default(8192),
	seed: z.int().default(1),
	log_entries: z.int().min(0).default(10_000),
});
export type SimulatorSettings = z.infer<typeof settingsSchema>;

const settingKeys = Object.keys(settingsSchema.shape);

export function resolveSettings(overrides: object): SimulatorSettings {
	const unknownKey = Object.keys(overrides).find(key => !settingKeys.includes(key));
	if (unknownKey !== undefined) {
		const suggestion = formatSuggestion(unknownKey, settingKeys) || ` It has: ${settingKeys.join(', ')}.`;
		throw new UserError(`The simulator has no setting "${unknownKey}".${suggestion}`);
	}
	const {data, error} = settingsSchema.safeParse(overrides);
	if (error) throw new UserError(error.issues.map(issue => `${String(issue.path[0])}: ${issue.message}.`).join('\n'));
	if (data.pool_tokens < data.block_size) {
		throw new UserError(`pool_tokens must hold at least one block of ${data.block_size} tokens (block_size).`);
	}
	if (data.checkpoint_tokens % data.block_size !== 0) {
		throw new UserError(`checkpoint_tokens must be a multiple of ${data.block_size} (block_size).`);
	}
	return data;
}

const isSizeSetting = (key: string) => settingKeys.includes(key) && (key === 'window' || key.endsWith('_tokens'));

function parseSizeSetting(key: string, text: string): number {
	const size = parseSize(text);
	if (size === null) throw new UserError(`${key} takes a whole number, such as 32000 or 32K, not "${text}".`);
	return size;
}

/**
 * Parses each value as the type of its default. A value that fails to parse stays a string, which the schema rejects.
 */
export function parseSimulatorSettings(pairs: [key: string, text: string][]): SimulatorSettings {
	const defaults: Record<string, unknown> = resolveSettings({});
	const parseValue = (key: string, text: string) => {
		if (isSizeSetting(key)) return parseSizeSetting(key, text);
		const defaultValue = defaults[key];
		if (typeof defaultValue === 'string') return text;
		if (typeof defaultValue === 'boolean') return z.stringbool().safeParse(text).data ?? text;
		if (Array.isArray(defaultValue)) return text === '' ? [] : text.split(',').map(item => item.trim());
		return text === '' || Number.isNaN(Number(text)) ? text : Number(text);
	};
	return resolveSettings(Object.fromEntries(pairs.map(([key, text]) => [key, parseValue(key, text.trim())])));
}
