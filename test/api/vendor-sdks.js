import Anthropic from '@anthropic-ai/sdk';
import OpenAI from 'openai';

/** SDK options whose stub `fetch` returns `body` without opening a connection. */
const createStubClientOptions = body => ({
	apiKey: 'none',
	baseURL: 'http://127.0.0.1',
	maxRetries: 0,
	fetch: async () => new Response(body, {headers: {'content-type': 'text/event-stream'}}),
});

/** The message that Anthropic's client assembles from a stream. */
export const parseWithAnthropicSdk = stream =>
	new Anthropic(createStubClientOptions(stream)).messages
		.stream({model: 'tiny', max_tokens: 1, messages: []})
		.finalMessage();

/** The response that OpenAI's client assembles from a stream. */
export const parseWithOpenaiSdk = stream =>
	new OpenAI(createStubClientOptions(stream)).responses.stream({model: 'tiny', input: ''}).finalResponse();

const filterByType = (entries, type) => entries.filter(entry => entry.type === type);
const joinField = (entries, field) => entries.map(entry => entry[field]).join('');

/** Normalizes an Anthropic message to the format of `normalizeCompletion`. */
export const normalizeAnthropicMessage = ({content, usage}) => ({
	error: null,
	content: joinField(filterByType(content, 'text'), 'text'),
	reasoning: joinField(filterByType(content, 'thinking'), 'thinking'),
	calls: filterByType(content, 'tool_use').map(({id, name, input}) => ({id, name, input})),
	prompt: usage.input_tokens + (usage.cache_read_input_tokens ?? 0) + (usage.cache_creation_input_tokens ?? 0),
	cached: usage.cache_read_input_tokens ?? null,
	output: usage.output_tokens,
});

/** Normalizes an OpenAI response to the format of `normalizeCompletion`. */
export function normalizeOpenaiResponse({output, usage}) {
	const textParts = filterByType(output, 'message').flatMap(item => item.content);
	const reasoningParts = filterByType(output, 'reasoning').flatMap(item => item.content ?? item.summary);
	return {
		error: null,
		content: joinField(textParts, 'text'),
		reasoning: joinField(reasoningParts, 'text'),
		calls: filterByType(output, 'function_call').map(call => ({
			id: call.call_id,
			name: call.name,
			input: JSON.parse(call.arguments),
		})),
		prompt: usage.input_tokens,
		cached: usage.input_tokens_details.cached_tokens,
		output: usage.output_tokens,
	};
}
