type FindingDefinition = {
	/** Section of docs/findings.md. */
	section: 'cache' | 'clients' | 'tap' | 'capacity' | 'watch' | 'replicas' | 'load' | 'requests' | 'model';
	/** The possible severities, the usual one first. */
	severities: ('info' | 'warning' | 'error')[];
	/** Phrased for use inside a sentence. */
	shortDescription: string;
	/** Markdown, with links relative to docs/. */
	meaning: string;
	/** The usual fix, in Markdown, with vLLM's flags. */
	fix: string;
};

/**
 * Every finding code. The keys are public: saved results contain them. After a change, regenerate docs/findings.md with
 * `npm run docs`. The dashboard loads this module, so it must not import zod.
 */
export const findingDefinitions = {
	cache_off: {
		section: 'cache',
		severities: ['warning'],
		shortDescription: 'the cache is off',
		meaning: 'No follow-up request hits the prefix cache, or the server reports it as disabled',
		fix: '`--enable-prefix-caching`',
	},
	cache_no_gain: {
		section: 'cache',
		severities: ['warning'],
		shortDescription: 'cache hits save no time',
		meaning: 'Reported hits save under 10% of the prefill time',
		fix: 'Look for a gateway that invents cached tokens, or a slow [cache tier](engines.md#cache-tiers)',
	},
	routing: {
		section: 'cache',
		severities: ['warning'],
		shortDescription: 'turns land on different replicas',
		meaning: 'A single agent sometimes hits and sometimes misses the prefix that it just sent',
		fix: 'Session affinity in the router',
	},
	cache_thrash: {
		section: 'cache',
		severities: ['warning'],
		shortDescription: 'agents evict each other from the cache',
		meaning:
			"Concurrent agents evict each other: their hit rate falls under 85% of a single agent's, and stays under 90%",
		fix: 'Fewer agents, or a larger KV cache: `--kv-cache-dtype fp8`, `--gpu-memory-utilization`',
	},
	pool_overflow: {
		section: 'cache',
		severities: ['info'],
		shortDescription: 'the agents will outgrow the KV cache',
		meaning: 'A level is predicted to outgrow the KV cache. It runs anyway',
		fix: 'Fewer agents, or a larger KV cache',
	},
	cache_unreported: {
		section: 'cache',
		severities: ['info'],
		shortDescription: 'the server does not report its hits',
		meaning: 'Neither usage nor metrics report cached tokens, so hits are inferred from timing',
		fix: '`--enable-prompt-tokens-details`, or `--metrics-url`',
	},
	large_blocks: {
		section: 'cache',
		severities: ['info'],
		shortDescription: "the cache's blocks are large",
		meaning: 'A cache block exceeds 5% of the context, or the cache resumes only at checkpoints',
		fix: 'None; longer contexts lose less',
	},
	cache_needs_reply: {
		section: 'cache',
		severities: ['info'],
		shortDescription: "the cache hits only with the model's own reply",
		meaning: "The cache hits only when the model's own response is sent back, as clients do",
		fix: '`--set replies=live`',
	},
	user_turn_miss: {
		section: 'clients',
		severities: ['warning'],
		shortDescription: 'new user messages lose the cache',
		meaning:
			'Tool results hit the cache but new user messages miss, usually because the chat template drops earlier reasoning',
		fix: '`--default-chat-template-kwargs \'{"preserve_thinking":true}\'`, or another template',
	},
	agent_refused: {
		section: 'clients',
		severities: ['error'],
		shortDescription: "the server rejects the client's requests",
		meaning: "The server lacks the client's API, or rejects its tools or roles",
		fix: '`check --as` names the rejected part',
	},
	agent_worked_round: {
		section: 'clients',
		severities: ['warning'],
		shortDescription: 'the server rejects a second system message',
		meaning: "The server rejects Claude Code's second system message, so the loop used Claude Code's fallback",
		fix: 'A template that accepts system messages anywhere',
	},
	agent_over_window: {
		section: 'clients',
		severities: ['error'],
		shortDescription: "an agent's prompt does not fit the window",
		meaning: "The client's first prompt exceeds the context length",
		fix: '`--max-model-len`',
	},
	agent_resized: {
		section: 'clients',
		severities: ['info'],
		shortDescription: 'prompt sizes were adjusted for the client',
		meaning: "Sizes were raised to fit the client's first prompt, or that prompt was shortened to a trace's sizes",
		fix: 'None',
	},
	cache_miss: {
		section: 'tap',
		severities: ['warning', 'info'],
		shortDescription: 'turns missed the cache',
		meaning: 'One cause made the server [recompute turns](tap.md#cache-misses). A small loss is info',
		fix: 'The finding gives it for that cause, client and engine',
	},
	hits_unknown: {
		section: 'tap',
		severities: ['info'],
		shortDescription: 'responses do not report cached tokens',
		meaning: 'Responses report no cached tokens, so losses are estimates and server-side misses go undetected',
		fix: '`--enable-prompt-tokens-details`',
	},
	journal_gap: {
		section: 'tap',
		severities: ['warning'],
		shortDescription: 'the journal lacks records',
		meaning: 'The result was recovered from a journal that lacks records, because writes failed',
		fix: 'Free disk space',
	},
	unmeasured: {
		section: 'tap',
		severities: ['info'],
		shortDescription: 'some requests were not measured',
		meaning: 'Requests were forwarded without being measured',
		fix: 'None',
	},
	capacity_limit: {
		section: 'capacity',
		severities: ['info'],
		shortDescription: 'the capacity search reached a limit',
		meaning: 'A capacity search ended. The finding names the bottleneck',
		fix: 'A larger KV cache, more slots, a looser `slo` or a higher `max_agents`',
	},
	capacity_refuted: {
		section: 'capacity',
		severities: ['warning'],
		shortDescription: 'the loop did not bear the search out',
		meaning: 'The full loop did not confirm the agent count that the search found',
		fix: 'Fewer agents',
	},
	pauses_ignored: {
		section: 'capacity',
		severities: ['info'],
		shortDescription: 'the search ignores think_s',
		meaning: 'A search ignores `think_s`, because it counts agents that all send at once',
		fix: '`run team`, or a loop with explicit counts',
	},
	team_limit: {
		section: 'capacity',
		severities: ['info'],
		shortDescription: 'a team size missed the SLO',
		meaning: 'A team size missed the `slo`. The finding names the bottleneck',
		fix: 'The setting that the finding names',
	},
	sessions_shrunk: {
		section: 'capacity',
		severities: ['warning'],
		shortDescription: 'sessions were cut to fit the window',
		meaning:
			'Sessions were shortened to fit the context length, so the count holds only for clients that compact early',
		fix: '`--max-model-len`',
	},
	team_unsteady: {
		section: 'capacity',
		severities: ['warning'],
		shortDescription: 'the team results are inconsistent',
		meaning: 'A smaller team missed the `slo`, and a larger one met it',
		fix: 'A longer `duration_s`, on an idle server',
	},
	team_stopped: {
		section: 'capacity',
		severities: ['error'],
		shortDescription: 'the team step stopped early',
		meaning: 'The server rejects the client, cannot fit a session, or failed during measurement',
		fix: '`check` names the cause',
	},
	low_hits: {
		section: 'watch',
		severities: ['warning'],
		shortDescription: 'the cache hit rate is low',
		meaning: 'The hit rate is low, with no sign of eviction',
		fix: '`tap` shows whether the prompts change',
	},
	cache_eviction: {
		section: 'watch',
		severities: ['warning'],
		shortDescription: 'the KV cache evicts prefixes',
		meaning: 'The hit rate is low, and KV cache usage is high',
		fix: 'A larger KV cache',
	},
	server_unreachable: {
		section: 'watch',
		severities: ['error'],
		shortDescription: 'the server is unreachable',
		meaning: 'The metrics endpoint has not responded for 10 seconds',
		fix: "See the server's log",
	},
	server_stalled: {
		section: 'watch',
		severities: ['error'],
		shortDescription: 'the server generates no tokens',
		meaning: 'The server has requests but generated no token for two minutes',
		fix: "See the server's log",
	},
	requirement_missed: {
		section: 'watch',
		severities: ['error'],
		shortDescription: 'a requirement is missed',
		meaning: 'A `--require` is missed',
		fix: 'See [Alerts](watch.md#alerts)',
	},
	requirement_unmeasured: {
		section: 'watch',
		severities: ['error'],
		shortDescription: 'a requirement cannot be measured',
		meaning: 'The metrics cannot show whether a `--require` is met',
		fix: 'See [Alerts](watch.md#alerts)',
	},
	model_unloaded: {
		section: 'watch',
		severities: ['info'],
		shortDescription: 'the model was unloaded',
		meaning: 'The server unloaded the watched model',
		fix: 'None',
	},
	server_changed: {
		section: 'watch',
		severities: ['info'],
		shortDescription: 'the server was replaced',
		meaning: 'The server was replaced',
		fix: 'None',
	},
	replica_imbalance: {
		section: 'replicas',
		severities: ['warning'],
		shortDescription: 'the replicas are loaded unevenly',
		meaning: 'One replica has at least 1.6 times its share of the load',
		fix: 'A router policy that spreads conversations',
	},
	replica_down: {
		section: 'replicas',
		severities: ['warning'],
		shortDescription: 'a replica was away',
		meaning: 'A replica does not respond, restarted, or was unavailable during the run',
		fix: 'See its log',
	},
	replica_unread: {
		section: 'replicas',
		severities: ['warning', 'info'],
		shortDescription: "a replica's metrics cannot be read",
		meaning: "A replica's metrics are on another host, unreachable or absent. Info if none is readable",
		fix: 'The `--metrics-url` flags that the finding prints',
	},
	queueing: {
		section: 'load',
		severities: ['warning'],
		shortDescription: 'requests queued',
		meaning: 'There are more warm agents than slots, or requests wait during at least half of a level',
		fix: 'Fewer agents, or `--max-num-seqs`',
	},
	slow_tail: {
		section: 'load',
		severities: ['warning'],
		shortDescription: 'some requests hang',
		meaning:
			'At least two turns hung for over a second on an otherwise idle server, before the first token or mid-response',
		fix: 'Look for other traffic, a slow replica or swapping',
	},
	stalls: {
		section: 'load',
		severities: ['warning'],
		shortDescription: "one agent's prefill stalls the others",
		meaning: "One agent's prefill [blocks the others' decoding](engines.md#server-flags)",
		fix: '`--long-prefill-token-threshold 512`',
	},
	preemptions: {
		section: 'load',
		severities: ['warning'],
		shortDescription: 'the server preempted requests',
		meaning: 'The server preempted running requests',
		fix: 'Fewer agents, or a larger KV cache',
	},
	other_traffic: {
		section: 'load',
		severities: ['warning'],
		shortDescription: 'others were using the server',
		meaning: "The server's metrics show more traffic than turnscope sent",
		fix: 'Measure on an idle server',
	},
	metrics_mixed: {
		section: 'load',
		severities: ['info'],
		shortDescription: 'the metrics mix several workers',
		meaning: 'The metrics alternate between several workers, so they are unusable',
		fix: '`--metrics-url` of one worker',
	},
	server_restarted: {
		section: 'load',
		severities: ['warning'],
		shortDescription: 'the server restarted',
		meaning: "The server's counters decreased, or its start time changed",
		fix: 'See its log',
	},
	gpu_throttled: {
		section: 'load',
		severities: ['warning', 'info'],
		shortDescription: 'a GPU was throttled',
		meaning: 'A GPU was throttled in at least 5% of samples. The power limit is info',
		fix: 'Cooling, power supply',
	},
	client_saturated: {
		section: 'load',
		severities: ['warning'],
		shortDescription: 'turnscope itself could not keep up',
		meaning: 'turnscope [could not keep up](metrics.md#latency-and-decode-rate), so all latencies may be too high',
		fix: 'Fewer agents, or a free core',
	},
	client_paused: {
		section: 'load',
		severities: ['info', 'warning'],
		shortDescription: 'turnscope was held up for a while',
		meaning: 'turnscope was suspended, which affects only the requests then in flight. A long pause is a warning',
		fix: 'Rerun on an idle machine',
	},
	behind_schedule: {
		section: 'load',
		severities: ['warning'],
		shortDescription: 'requests were sent late',
		meaning: 'Requests of a matrix case with a `rate` were sent late',
		fix: 'A lower rate, or more concurrency',
	},
	requests_failed: {
		section: 'requests',
		severities: ['error'],
		shortDescription: 'requests failed',
		meaning: 'Requests failed, and no other finding explains why',
		fix: "See the server's log",
	},
	rate_limited: {
		section: 'requests',
		severities: ['error'],
		shortDescription: 'requests were rate limited',
		meaning: 'Requests got HTTP 429, or admission control rejected them. Agents honor `Retry-After`, up to 10 s',
		fix: "A higher limit, or the engine's own address",
	},
	pool_full: {
		section: 'requests',
		severities: ['error'],
		shortDescription: 'the KV cache was full',
		meaning: 'The server failed requests because its KV cache was full',
		fix: 'Fewer agents, or a larger KV cache',
	},
	prompt_truncated: {
		section: 'requests',
		severities: ['error'],
		shortDescription: 'the server cut the prompts short',
		meaning: 'The server counted clearly fewer prompt tokens than were sent',
		fix: 'A larger context length',
	},
	over_window: {
		section: 'requests',
		severities: ['warning'],
		shortDescription: 'some turns did not fit the window',
		meaning: 'Requests were skipped because they exceed the context length, which can be smaller than reported',
		fix: '`--max-model-len`, or smaller sizes',
	},
	output_not_forced: {
		section: 'requests',
		severities: ['warning', 'info'],
		shortDescription: 'replies were shorter than asked',
		meaning: 'Responses ended before the requested length. Info if every level reaches over 95% of it',
		fix: 'None on Ollama and mlx-lm. Elsewhere, look for a proxy that drops `ignore_eos`',
	},
	stream_buffered: {
		section: 'requests',
		severities: ['warning'],
		shortDescription: 'streams arrived in lumps',
		meaning: "Most of a level's streams arrived in bursts",
		fix: '`proxy_buffering off` in nginx. A busy CPU has the same effect on fast streams',
	},
	usage_missing: {
		section: 'requests',
		severities: ['warning'],
		shortDescription: 'the server sends no token counts',
		meaning: 'Responses had no token counts',
		fix: 'A server that honors `include_usage`',
	},
	fields_dropped: {
		section: 'requests',
		severities: ['info'],
		shortDescription: 'the server refused some optional fields',
		meaning: 'The server rejects an optional field, so the run continued without it',
		fix: 'None',
	},
	field_ignored: {
		section: 'requests',
		severities: ['warning'],
		shortDescription: 'the server ignored a field',
		meaning: "A sweep's samples or prompt logprobs were not returned",
		fix: 'An engine that supports them',
	},
	tool_parser: {
		section: 'model',
		severities: ['error'],
		shortDescription: 'tool calls are not parsed',
		meaning: 'Tool calls arrive as text, or the server rejects tools',
		fix: '`--enable-auto-tool-choice --tool-call-parser`',
	},
	no_tool_calls: {
		section: 'model',
		severities: ['error'],
		shortDescription: 'the model makes no tool calls',
		meaning: 'The server accepts tools, but every check that needs a call fails',
		fix: 'A model trained for tools, and a chat template that renders them',
	},
	malformed_tool_call: {
		section: 'model',
		severities: ['error'],
		shortDescription: 'a tool call is malformed',
		meaning: 'A strict client would reject a tool call, such as one without an id',
		fix: 'Check the tool parser, and proxies that rewrite calls',
	},
	tool_finish_reason: {
		section: 'model',
		severities: ['warning'],
		shortDescription: 'tool calls end with the wrong finish reason',
		meaning: "A tool call's finish reason is not `tool_calls`",
		fix: 'Check the tool parser and proxies',
	},
	parser_fault: {
		section: 'model',
		severities: ['error'],
		shortDescription: 'the tool parser corrupts calls',
		meaning: 'A [parser probe](check.md#parser-probes) showed that the engine, not the model, changes or loses a call',
		fix: "A newer engine, or the model's own parser",
	},
	tool_call_changed: {
		section: 'model',
		severities: ['warning'],
		shortDescription: 'a tool call did not arrive as dictated',
		meaning: 'A dictated call arrived changed, and the cause is unknown',
		fix: 'Test the engine directly, or another model',
	},
	garbled_output: {
		section: 'model',
		severities: ['error'],
		shortDescription: 'the output is garbled',
		meaning: 'A plain response is empty, repetitive or garbled',
		fix: 'Check the chat template, quantization and KV cache data type',
	},
	needle_missed: {
		section: 'model',
		severities: ['error'],
		shortDescription: 'the model missed a needle',
		meaning: 'The model did not return a code hidden in a long prompt',
		fix: 'See [Needle](scenarios.md#needle)',
	},
	needle_inconclusive: {
		section: 'model',
		severities: ['warning'],
		shortDescription: 'the needle test is inconclusive',
		meaning: 'The prompt was truncated, or the response ran out of tokens',
		fix: 'See [Needle](scenarios.md#needle)',
	},
	transfer_failed: {
		section: 'model',
		severities: ['error'],
		shortDescription: 'the KV transfer failed',
		meaning: 'The second instance computed the prompt itself',
		fix: 'See [KV transfer](scenarios.md#kv-transfer)',
	},
	transfer_unproven: {
		section: 'model',
		severities: ['info'],
		shortDescription: 'the KV transfer is unconfirmed',
		meaning: 'Nothing shows whether the KV cache was transferred',
		fix: 'See [KV transfer](scenarios.md#kv-transfer)',
	},
} satisfies Record<string, FindingDefinition>;

export type FindingCode = keyof typeof findingDefinitions;

const isFindingCode = (text: string): text is FindingCode => Object.hasOwn(findingDefinitions, text);

/** An unknown code, from another version, has its underscores replaced with spaces. Other text is returned unchanged. */
export const getShortDescription = (code: string): string =>
	isFindingCode(code)
		? findingDefinitions[code].shortDescription
		: code.replace(/^\w+$/, word => word.replaceAll('_', ' '));
