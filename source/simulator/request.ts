import * as z from 'zod';
import {chatProtocol} from '../api/protocols/chat.ts';
import type {FunctionTool} from '../api/protocols/conversation.ts';
import {messagesProtocol} from '../api/protocols/messages.ts';
import type {ProtocolId} from '../api/protocols/protocol.ts';
import {responsesProtocol} from '../api/protocols/responses.ts';
import {coerceToString, getStringByPath} from '../base/json.ts';
import type {GenerationRequest} from './engine.ts';
import {HttpError, validateBody} from './http.ts';
import {transferSchema} from './kv-transfer.ts';
import {buildForcedCall, fillerIntent, type ModelIntent, planResponse} from './model.ts';
import type {SimulatorSettings} from './settings.ts';
import {
	buildTemplateMessages,
	encodePrompt,
	generationPrompt,
	isSystemMessage,
	renderChatTemplate,
	type TemplateMessage,
} from './template.ts';
import {encodeText} from './tokenizer.ts';

const optionsSchema = z.object({
	model: z.string().nullish(),
	stream: z.boolean().nullish(),
	stream_options: z
		.object({include_usage: z.boolean().nullish(), continuous_usage_stats: z.boolean().nullish()})
		.nullish(),
	n: z.int().min(1).max(1024).nullish(),
	temperature: z.number().nullish(),
	max_tokens: z.int().min(1).nullish(),
	max_completion_tokens: z.int().min(1).nullish(),
	max_output_tokens: z.int().min(1).nullish(),
	min_tokens: z.int().min(0).nullish(),
	ignore_eos: z.boolean().nullish(),
	prompt_logprobs: z.int().min(0).max(20).nullish(),
	logprobs: z.unknown().optional(),
	top_logprobs: z.int().min(0).max(20).nullish(),
	cache_salt: z.string().nullish(),
	tool_choice: z.unknown().optional(),
	chat_template_kwargs: z
		.object({enable_thinking: z.boolean().nullish(), preserve_thinking: z.boolean().nullish()})
		.nullish(),
	add_generation_prompt: z.boolean().nullish(),
	return_token_strs: z.boolean().nullish(),
	kv_transfer_params: transferSchema.nullish(),
});
export type SimulatorRequestOptions = z.infer<typeof optionsSchema>;

export const tokenIdsSchema = z.custom<number[]>(
	value => Array.isArray(value) && value.length > 0 && value.every(id => Number.isInteger(id) && id >= 0),
	'expected a list of token ids',
);
const completionSchema = z.object({
	prompt: z.union([z.string().min(1), tokenIdsSchema], 'expected one prompt, as text or as token ids'),
});

export function readOptions(body: unknown, settings: SimulatorSettings): SimulatorRequestOptions {
	const options = validateBody(optionsSchema, body);
	const {model, n, temperature, stream, stream_options, prompt_logprobs} = options;
	if (model && model !== settings.model) throw new HttpError(404, `The model \`${model}\` does not exist.`);
	if (n && n > 1 && temperature === 0) throw new HttpError(400, `n must be 1 when using greedy sampling, got ${n}.`);
	if (stream && prompt_logprobs) throw new HttpError(400, 'prompt_logprobs cannot be streamed.');
	if (!stream && stream_options) throw new HttpError(400, 'stream_options needs stream to be true.');
	if (options.logprobs && settings.logprobs === 'reject') throw new HttpError(400, 'logprobs are not supported.');
	return options;
}

/** Parses a request's conversation and applies the chat template. */
export function readPrompt(
	api: ProtocolId,
	body: unknown,
	options: SimulatorRequestOptions,
	settings: SimulatorSettings,
) {
	const protocol = {chat: chatProtocol, messages: messagesProtocol, responses: responsesProtocol}[api];
	const conversation = protocol.readRequest(body)?.conversation;
	if (!conversation?.messages.length) throw new HttpError(400, `${protocol.listField}: expected a list of messages`);
	const preserve_thinking = options.chat_template_kwargs?.preserve_thinking ?? settings.preserve_thinking;
	const templateInput = buildTemplateMessages(conversation, {...settings, preserve_thinking});
	// vLLM's Messages adapter concatenates the system prompt blocks without a separator.
	if (api === 'messages')
		for (const message of templateInput.filter(isSystemMessage)) message.texts = [message.texts.join('')];
	const tools = conversation.tools ?? [];
	const rendered = renderChatTemplate(templateInput, tools, settings);
	if (options.add_generation_prompt !== false) rendered.push(...generationPrompt);
	return {rendered, templateInput, functions: tools.filter(tool => tool.type === 'function')};
}

/** Normalizes each API's `tool_choice` format. A choice that names a tool requires that tool. */
function parseToolChoice(choice: unknown): {mode: 'auto' | 'none' | 'required'; name: string | null} {
	const name = getStringByPath(choice, 'function.name') ?? getStringByPath(choice, 'name');
	const choiceType = coerceToString(choice) || getStringByPath(choice, 'type');
	if (name || choiceType === 'required' || choiceType === 'any') return {mode: 'required', name};
	return {mode: choiceType === 'none' ? 'none' : 'auto', name};
}

/** Thresholds above which the parser fault `fails_with_many_tools` triggers. */
const faultyGrammarLimits = {maxTools: 32, maxStringLength: 2000};

function checkGrammar(tools: FunctionTool[]): void {
	const lengths = JSON.stringify(tools).matchAll(/"maxLength":(\d+)/g);
	if ([...lengths].some(match => Number(match[1]) > faultyGrammarLimits.maxStringLength)) {
		throw new HttpError(400, 'Failed to parse the grammar: the number of repetitions is too large.');
	}
}

function buildModelIntent(
	templateInput: TemplateMessage[],
	functions: FunctionTool[],
	options: SimulatorRequestOptions,
	settings: SimulatorSettings,
): ModelIntent {
	const {parser_faults, tool_parser, reasoning} = settings;
	const {mode, name} = parseToolChoice(options.tool_choice);
	let tools = mode === 'none' ? [] : functions.filter(tool => name === null || tool.name === name);
	if (mode === 'required' && tools.length === 0) throw new HttpError(400, '`tool_choice` matches none of the `tools`.');
	if (mode === 'auto' && tools.length > 0 && tool_parser === 'reject') {
		throw new HttpError(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set');
	}
	if (parser_faults.includes('fails_with_many_tools')) {
		checkGrammar(tools);
		if (tools.length > faultyGrammarLimits.maxTools) tools = [];
	}
	const {calls, text} = planResponse(templateInput, tools);
	const isForced = mode === 'required' && calls.length === 0 && !parser_faults.includes('ignores_required');
	const hasReasoning = reasoning && options.chat_template_kwargs?.enable_thinking !== false;
	return {hasReasoning, text, calls: isForced ? tools.slice(0, 1).map(buildForcedCall) : calls};
}

const buildBaseRequest = (options: SimulatorRequestOptions) => ({
	samples: 1,
	readsCache: true,
	streamed: options.stream === true,
	salt: options.cache_salt ?? '',
	minTokens: options.ignore_eos ? Infinity : (options.min_tokens ?? 0),
});

export function readGeneration(
	api: ProtocolId,
	body: unknown,
	options: SimulatorRequestOptions,
	settings: SimulatorSettings,
): GenerationRequest {
	const {rendered, templateInput, functions} = readPrompt(api, body, options, settings);
	const outputLimitByApi = {
		chat: options.max_completion_tokens ?? options.max_tokens,
		messages: options.max_tokens,
		responses: options.max_output_tokens,
	};
	return {
		// vLLM's Messages API does not read `ignore_eos`.
		...buildBaseRequest(api === 'messages' ? {...options, ignore_eos: false} : options),
		ids: encodePrompt(rendered),
		intent: buildModelIntent(templateInput, functions, options, settings),
		maxTokens: outputLimitByApi[api] ?? null,
	};
}

export function readCompletion(body: unknown, options: SimulatorRequestOptions): GenerationRequest {
	const {prompt} = validateBody(completionSchema, body);
	const request = {...buildBaseRequest(options), maxTokens: options.max_tokens ?? 16};
	// A token ID prompt contains no instruction, so generation continues to the output limit.
	if (typeof prompt !== 'string') return {...request, ids: prompt, intent: fillerIntent, minTokens: Infinity};
	const answer = planResponse([{role: 'user', reasoning: '', texts: [prompt], calls: ''}], []);
	return {...request, ids: encodeText(prompt), intent: {...answer, hasReasoning: false}};
}
