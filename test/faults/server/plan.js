import {generateResponse, generateText} from './model.js';
import {countTokens} from './prompt.js';

export const modelName = 'fault-model';

/** Builds the plan of a healthy response to `body`. A fault mutates it before the engine executes it. */
export function buildHealthyPlan(body, conversation) {
	const maxTokens = body.max_tokens ?? body.max_completion_tokens ?? body.max_output_tokens ?? Number.POSITIVE_INFINITY;
	const isForced = Boolean(body.ignore_eos || body.min_tokens) && Number.isFinite(maxTokens);
	const response = generateResponse(conversation);
	const naturalTokens = countTokens(
		response.text + response.toolCalls.map(call => call.name + call.arguments).join(''),
	);
	const reachesLimit = isForced || naturalTokens > maxTokens;
	return {
		...conversation,
		...(reachesLimit ? {text: generateText(maxTokens), toolCalls: []} : response),
		model: modelName,
		/** Set if the request asks for logprobs, which only an unstreamed chat response has. */
		logprobContext: body.logprobs ? JSON.stringify(body.messages) : null,
		maxTokens,
		isForced,
		outputTokens: reachesLimit ? maxTokens : naturalTokens,
		finishReason: reachesLimit ? 'length' : response.toolCalls.length > 0 ? 'tool_calls' : 'stop',
		status: 200,
		slowdownFactor: 1,
		/** Index of the output token before which the response hangs or the connection closes. */
		hangIndex: null,
		disconnectIndex: null,
		/** If set, the request crashes the server, which is then down for this long. */
		outage_s: null,
		maxPromptTokens: Number.POSITIVE_INFINITY,
		usesCache: true,
		mapUsage: usage => usage,
		isInMetrics: true,
		metricHitFactor: 1,
	};
}
