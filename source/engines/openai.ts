import type {Engine} from './engine.ts';
import {getListedContextLength} from './model-list.ts';

/** Replaces the `enableMetrics` advice while a load-on-demand server has not loaded the model. */
export const notLoadedAdvice = 'The model is not loaded, and watching does not load it: send it a request.';

/** Fallback for any other OpenAI-compatible server or proxy. The other engines extend it. */
export const openai: Engine = {
	id: 'openai',
	name: 'OpenAI-compatible',
	ports: [],
	matchesServer: () => true,
	fetchServerInfo: async listing => ({window: getListedContextLength(listing)}),
	fields: {
		forced: {ignore_eos: true},
		streamed: {stream_options: {include_usage: true, continuous_usage_stats: true}},
		// Both keys are sent, because the key that a chat template reads depends on the model.
		thinking: isEnabled => ({chat_template_kwargs: {enable_thinking: isEnabled, thinking: isEnabled}}),
	},
	forceOutput: {responses: () => ({ignore_eos: true})},
	tokenizePath: '/tokenize',
	advice: {
		enableCache: "Turn on the server's prefix cache, and make any router keep a conversation on one replica.",
		reportCache: "Make the server report cached tokens in its usage, or give the engine's metrics with --metrics-url.",
		enableMetrics: "Give the engine's own metrics with --metrics-url.",
		growPool: 'give the KV cache more memory or a smaller data type',
		growSlots: 'let the server run more requests at once',
		shortenStalls: 'have the server compute long prompts in smaller chunks (chunked prefill)',
		speedPrefill: 'try larger prefill chunks, FP8 weights or more GPUs',
		speedDecode: 'try speculative decoding, smaller weights or more GPUs',
		growWindow: "Raise the server's context length",
		liftRateLimit: "Raise the limit of the gateway or of this key, or give --url the engine's own address.",
		keepTogether: 'Make the router keep each conversation on one replica, with a cache-aware or sticky policy.',
		spreadLoad: "Check the router's policy and weights, and whether the busiest replica is slower than the others.",
		forceOutput: 'The server, or a proxy in front of it, does not honour ignore_eos.',
		stopForcing: `If forced output is the cause, add --extra-body '{"ignore_eos":null}'.`,
		toolParser: 'Turn on tool calling in the server, with the parser for this model.',
		connectKv: 'Give --url and --dst-url of two vLLM instances themselves, each with the same KV connector.',
		proveKv: 'Let turnscope read /metrics on the second instance.',
		template: "Check the model's chat template and quantisation.",
	},
};
