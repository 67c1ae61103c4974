const truncatedPromptTokens = 1024;

const setPlanFields = fields => plan => Object.assign(plan, fields);

const createToolCallCorruption = transform => plan => {
	if (plan.toolCalls.length === 0) return false;
	plan.toolCalls = plan.toolCalls.flatMap(transform);
	return true;
};

/** A response of a few tokens is too short for a client to be affected, or for any text to be degenerate. */
const createTextCorruption = transform => plan =>
	plan.toolCalls.length === 0 && plan.outputTokens >= 12 && Object.assign(plan, {text: transform(plan)});

/**
 * Each variant mutates the plan of one response (see `server/plan.js`), and returns a falsy value if it does not apply
 * to that request. `effect` is logged for each request that it applies to.
 */
export const faults = {
	none: {weight: 3, variants: {none: {apply: () => false}}},
	reject: {
		weight: 2,
		variants: {
			http_500: {effect: 'rejected', apply: setPlanFields({status: 500})},
			http_400: {effect: 'rejected', apply: setPlanFields({status: 400})},
		},
	},
	rate_limit: {variants: {http_429: {effect: 'rejected', apply: setPlanFields({status: 429})}}},
	hang: {
		variants: {
			before_first_token: {effect: 'hung', apply: setPlanFields({hangIndex: 0})},
			mid_stream: {effect: 'hung', apply: plan => plan.outputTokens > 2 && Object.assign(plan, {hangIndex: 2})},
		},
	},
	truncate: {
		weight: 2,
		variants: {
			stream: {effect: 'disconnected', apply: plan => Object.assign(plan, {disconnectIndex: plan.outputTokens >> 1})},
			output: {
				effect: 'output_truncated',
				apply: plan =>
					plan.isForced &&
					plan.outputTokens >= 8 &&
					Object.assign(plan, {outputTokens: plan.outputTokens >> 2, finishReason: 'stop'}),
			},
			prompt: {
				effect: 'prompt_truncated',
				apply: plan =>
					plan.sentTokens > 1.5 * truncatedPromptTokens &&
					Object.assign(plan, {maxPromptTokens: truncatedPromptTokens}),
			},
		},
	},
	slow_down: {
		weight: 2,
		variants: {
			factor_4: {effect: 'slowed', apply: setPlanFields({slowdownFactor: 4})},
			factor_10: {effect: 'slowed', apply: setPlanFields({slowdownFactor: 10})},
		},
	},
	restart: {
		variants: {
			outage_2s: {effect: 'crashed', apply: setPlanFields({outage_s: 2})},
			outage_15s: {effect: 'crashed', apply: setPlanFields({outage_s: 15})},
		},
	},
	drop_part: {
		variants: {
			system: {
				effect: 'part_dropped',
				apply: plan => plan.messages[0]?.role === 'system' && Object.assign(plan, {messages: plan.messages.slice(1)}),
			},
			tools: {
				effect: 'part_dropped',
				apply(plan) {
					if (plan.tools.length === 0) return false;
					if (plan.toolCalls.length > 0) Object.assign(plan, {text: 'I cannot do that.', finishReason: 'stop'});
					return Object.assign(plan, {tools: [], toolCalls: []});
				},
			},
		},
	},
	corrupt_tool_call: {
		variants: {
			rename: {effect: 'call_corrupted', apply: createToolCallCorruption(call => ({...call, name: `x_${call.name}`}))},
			empty: {effect: 'call_corrupted', apply: createToolCallCorruption(call => ({...call, arguments: '{}'}))},
			drop: {effect: 'call_corrupted', apply: createToolCallCorruption(() => [])},
		},
	},
	corrupt_text: {
		variants: {
			repeated_token: {effect: 'text_corrupted', apply: createTextCorruption(plan => '!'.repeat(plan.outputTokens))},
			tokenizer_markers: {effect: 'text_corrupted', apply: createTextCorruption(({text}) => text.replaceAll(' ', 'Ġ'))},
			random_tokens: {
				effect: 'text_corrupted',
				apply: createTextCorruption(plan => 'ция函数ملف검사'.repeat(plan.outputTokens >> 2)),
			},
		},
	},
	substitute_model: {
		variants: {fallback: {effect: 'model_substituted', apply: setPlanFields({model: 'fallback-model'})}},
	},
	drop_cache: {
		variants: {
			miss: {effect: 'cache_dropped', apply: plan => plan.isCacheHit && Object.assign(plan, {usesCache: false})},
		},
	},
	misreport_usage: {
		variants: {
			constant_prompt: {
				effect: 'usage_misreported',
				apply: setPlanFields({mapUsage: usage => ({...usage, prompt: 1, cached: 0})}),
			},
			zero_output: {effect: 'usage_misreported', apply: setPlanFields({mapUsage: usage => ({...usage, output: 0})})},
		},
	},
	misreport_metrics: {
		variants: {
			omit_requests: {effect: 'metrics_misreported', apply: setPlanFields({isInMetrics: false})},
			excess_hits: {effect: 'metrics_misreported', apply: setPlanFields({metricHitFactor: 3})},
		},
	},
};
