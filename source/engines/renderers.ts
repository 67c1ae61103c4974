/**
 * vLLM's `/render` endpoints are not used, because they return 403 unless its scale-out endpoints are enabled. No
 * engine renders a Responses request without generating, and Ollama ignores `_debug_render_only` outside Chat
 * Completions.
 */
import type {HttpClient} from '../api/http/http.ts';
import {isBillingLine} from '../api/protocols/billing-line.ts';
import {getArrayByPath, getStringByPath, isObject} from '../base/json.ts';
import type {ChatAdapter} from './chat-adapter.ts';

type RendererJsonObject = Record<string, unknown>;

/** A prompt after the chat template is applied. An engine returns its tokens, its text or both. */
export type RenderedPrompt = {tokens: number[] | null; text: string | null};

/** Applies an engine's chat template to a request without generating. */
export type PromptRenderer = {
	/** Resolves to null if the engine returns no rendered prompt. */
	render(http: HttpClient, chatRequest: RendererJsonObject, version: string | null): Promise<RenderedPrompt | null>;
	/** Fetches the text of a prompt that was returned only as tokens. */
	detokenize?(http: HttpClient, model: unknown, tokens: number[]): Promise<string | null>;
	/** Candidate conversions of each other API across the engine's releases and templates, most likely first. */
	adapters: {messages: ChatAdapter[]; responses: ChatAdapter[]};
};

const timeout_s = 30;

const postJson = async (http: HttpClient, path: string, body: RendererJsonObject) =>
	(await http.post(http.address.root + path, body, {timeout_s})).json;

function extractTokens(json: unknown): number[] | null {
	const tokens = getArrayByPath(json, 'tokens');
	return tokens.length > 0 && tokens.every(token => typeof token === 'number') ? tokens : null;
}

/** Picks the fields of a chat request that affect the chat template. */
function pickTemplateFields(chatRequest: RendererJsonObject): RendererJsonObject {
	const {model, messages, tools, tool_choice, parallel_tool_calls, reasoning_effort, chat_template_kwargs} =
		chatRequest;
	return {model, messages, tools, tool_choice, parallel_tool_calls, reasoning_effort, chat_template_kwargs};
}

async function tokenizeChatRequest(
	path: string,
	http: HttpClient,
	chatRequest: RendererJsonObject,
): Promise<RenderedPrompt | null> {
	const tokens = extractTokens(await postJson(http, path, pickTemplateFields(chatRequest)));
	return tokens && {tokens, text: null};
}

const vllmAdapter: ChatAdapter = {systemSeparator: '', laterSystem: 'kept', reasoningField: 'reasoning'};
const vllmMessagesAdapter: ChatAdapter = {
	...vllmAdapter,
	transformSystemBlock: text => (isBillingLine(text) ? '' : text),
};

/**
 * vLLM renames `reasoning_content` to `reasoning` in a chat request, but not in a tokenize request. Older releases read
 * only `reasoning_content`.
 */
const copyReasoningField = (message: unknown) =>
	isObject(message) ? {...message, reasoning: message.reasoning ?? message.reasoning_content} : message;

const vllmRenderer: PromptRenderer = {
	render: (http, chatRequest) =>
		tokenizeChatRequest('/tokenize', http, {
			...chatRequest,
			messages: getArrayByPath(chatRequest.messages).map(copyReasoningField),
		}),
	detokenize: async (http, model, tokens) =>
		getStringByPath(await postJson(http, '/detokenize', {model, tokens}), 'prompt'),
	adapters: {
		// vLLM hoists system messages for a template that accepts only one. Older releases keep the billing line.
		messages: [vllmMessagesAdapter, {...vllmMessagesAdapter, laterSystem: 'hoisted'}, vllmAdapter],
		responses: [{...vllmAdapter, namespaceSeparator: '__'}, vllmAdapter],
	},
};

const sglangMessagesAdapter: ChatAdapter = {
	systemSeparator: '\n',
	laterSystem: 'kept',
	reasoningField: 'reasoning_content',
	transformFunctionFields: ({name, description, parameters, strict = false}) => ({
		name,
		description,
		parameters,
		strict,
	}),
};
const sglangResponsesAdapter: ChatAdapter = {
	...sglangMessagesAdapter,
	systemSeparator: '\n\n',
	transformDeveloperText: text => `Developer instructions:\n${text}`,
};

const sglangRenderer: PromptRenderer = {
	render: (http, chatRequest) => tokenizeChatRequest('/v1/tokenize', http, chatRequest),
	detokenize: async (http, model, tokens) =>
		getStringByPath(await postJson(http, '/v1/detokenize', {model, tokens, skip_special_tokens: false}), 'text'),
	adapters: {
		// Without a reasoning parser, SGLang drops thinking blocks.
		messages: [sglangMessagesAdapter, {...sglangMessagesAdapter, reasoningField: null}].flatMap(adapter => [
			adapter,
			{...adapter, laterSystem: 'appended'},
		]),
		responses: [sglangResponsesAdapter, {...sglangResponsesAdapter, laterSystem: 'hoisted'}],
	},
};

const llamaAdapter: ChatAdapter = {systemSeparator: '', laterSystem: 'kept', reasoningField: 'reasoning_content'};

/** llama.cpp overwrites the part of the billing line that differs between requests. */
const normalizeBillingLine = (text: string) => (isBillingLine(text) ? text.replace(/cch=.{5};/, 'cch=fffff;') : text);

const llamaCppRenderer: PromptRenderer = {
	async render(http, chatRequest) {
		const text = getStringByPath(await postJson(http, '/apply-template', pickTemplateFields(chatRequest)), 'prompt');
		if (text === null) return null;
		const tokens = extractTokens(
			await postJson(http, '/tokenize', {model: chatRequest.model, content: text, add_special: true}),
		);
		return {tokens, text};
	},
	adapters: {
		messages: [{...llamaAdapter, transformSystemBlock: normalizeBillingLine, resultsLast: true}],
		responses: [llamaAdapter],
	},
};

/**
 * Oldest Ollama release verified to support `_debug_render_only`. A release without that field would generate a
 * response.
 */
const minOllamaVersion = '0.24.0';

const ollamaRenderer: PromptRenderer = {
	async render(http, chatRequest, version) {
		if (version === null || version.localeCompare(minOllamaVersion, 'en', {numeric: true}) < 0) return null;
		const body = {...pickTemplateFields(chatRequest), max_tokens: 1, _debug_render_only: true};
		const text = getStringByPath(await postJson(http, '/v1/chat/completions', body), '_debug_info.rendered_template');
		return text === null ? null : {tokens: null, text};
	},
	// Ollama returns no tokens, so a candidate adapter could not be verified.
	adapters: {messages: [], responses: []},
};

const renderersByEngine = new Map<string, PromptRenderer>([
	['vllm', vllmRenderer],
	['simulator', vllmRenderer],
	['sglang', sglangRenderer],
	['sglang-router', sglangRenderer],
	['llama.cpp', llamaCppRenderer],
	['ollama', ollamaRenderer],
]);

/** Returns null for an engine that cannot render a prompt without generating. */
export const getPromptRenderer = (engineId: string): PromptRenderer | null => renderersByEngine.get(engineId) ?? null;
