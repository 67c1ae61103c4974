// Maps each claim id, finding code, watch event and miss cause to a predicate that is true if the log supports it.
const isNeverTrue = () => false;
const hasAnyFault = facts => !facts.isHealthy;
const hasFailure = facts => facts.failedCount > 0;
const hasRestart = facts => facts.hasRestart;
const requireEffect =
	(...effects) =>
	facts =>
		facts.hasEffect(...effects);
const hasDelay = requireEffect('slowed', 'hung', 'cache_dropped', 'crashed');
const hasToolFault = requireEffect('call_corrupted', 'part_dropped', 'prompt_truncated');
const hasPromptLoss = requireEffect('prompt_truncated', 'part_dropped');
/** A truncated prompt or a dropped part also shortens the cached prefix. */
const hasCacheLoss = requireEffect('cache_dropped', 'crashed', 'prompt_truncated', 'part_dropped');
const isCacheOff = facts => facts.hasEffect('cache_dropped') && !facts.hasCacheHit;

/** A claim that summarizes other claims, or states that evidence is missing, names no cause: any fault supports it. */
const claimPredicates = {
	finished: hasAnyFault,
	requests: hasFailure,
	prompts: hasPromptLoss,
	outputs: requireEffect('output_truncated', 'disconnected'),
	// A client cannot always distinguish a shortened prompt from a count that is too low.
	usage: requireEffect('usage_misreported', 'metrics_misreported', 'prompt_truncated', 'part_dropped'),
	latency: hasDelay,
	cache: hasCacheLoss,
	server: facts => facts.hasRestart || facts.hasEffect('hung', 'model_substituted'),
	// A response that loses its only tool call is empty.
	text: requireEffect('text_corrupted', 'call_corrupted'),
	integrity: facts => facts.hasEffect('text_corrupted') || hasPromptLoss(facts) || hasFailure(facts),
	measurement: hasAnyFault,
	tool_calls: facts => hasToolFault(facts) || hasFailure(facts),
	client: hasAnyFault,
	capacity: hasAnyFault,
	slo: facts => hasDelay(facts) || hasFailure(facts),
	requirement: hasAnyFault,
	baseline: hasAnyFault,
	outcome: hasAnyFault,
	speed: facts => hasDelay(facts) || hasCacheLoss(facts),
};

/** The injector has no chat template defect, cache pressure, queue, proxy or GPU, and its clients only append. */
const impossibleCodes = [
	'agent_over_window',
	'cache_no_gain',
	'cache_thrash',
	'checkpoint',
	'client_paused',
	'client_saturated',
	'clock_changed',
	'compaction',
	'gpu_throttled',
	'history_edited',
	'other_replica',
	'over_window',
	'pool_full',
	'preemptions',
	'replica_imbalance',
	'reasoning_in_content',
	'routing',
	'server_changed',
	'stream_buffered',
	'system_changed',
	'template_rewrote',
	'tools_changed',
	'user_turn_miss',
	'watch_paused',
	'weights_on_cpu',
];

/** Finding codes, watch events and miss causes share one namespace. */
const codePredicates = {
	...Object.fromEntries(impossibleCodes.map(code => [code, isNeverTrue])),
	requests_failed: hasFailure,
	rate_limited: facts => facts.hasStatus(429),
	agent_refused: requireEffect('rejected'),
	agent_worked_round: facts => facts.hasStatus(400),
	prompt_truncated: hasPromptLoss,
	output_not_forced: requireEffect('output_truncated'),
	usage_missing: requireEffect('usage_misreported'),
	other_traffic: requireEffect('metrics_misreported'),
	cache_off: isCacheOff,
	cache_miss: hasCacheLoss,
	low_hits: hasCacheLoss,
	evicted: requireEffect('cache_dropped'),
	cache_eviction: requireEffect('cache_dropped'),
	slow_tail: hasDelay,
	stalls: requireEffect('slowed', 'hung'),
	queueing: facts => facts.requests.some(entry => entry.isWaiting),
	server_stalled: requireEffect('hung'),
	server_restarted: hasRestart,
	server_unreachable: hasRestart,
	replica_down: hasRestart,
	garbled_output: requireEffect('call_corrupted', 'text_corrupted'),
	model_varies: requireEffect('model_substituted'),
	tool_parser: hasToolFault,
	no_tool_calls: hasToolFault,
	malformed_tool_call: hasToolFault,
	tool_finish_reason: hasToolFault,
	tool_call_changed: hasToolFault,
	parser_fault: hasToolFault,
};

const isRaised = ({status}) => status === 'warning' || status === 'fail';

/** Returns the assertions in `result` that the log contradicts. An unlisted id or code needs any fault. */
export function findContradictedCauses(result, facts) {
	const codes = [
		...(result.findings ?? []).filter(({severity}) => severity !== 'info').map(({code}) => code),
		...(result.watch?.events ?? []).map(({code}) => code),
		...(result.tap?.causes ?? []).map(({cause}) => cause),
	];
	const claimIds = (result.claims ?? []).filter(isRaised).map(({id}) => id);
	const listContradicted = (names, predicates) =>
		[...new Set(names)].filter(name => !(predicates[name] ?? hasAnyFault)(facts));
	return [
		...listContradicted(claimIds, claimPredicates).map(id => `claim ${id}`),
		...listContradicted(codes, codePredicates),
	];
}

/** Returns the failure counts in `result` that differ from the log's. `watch`, `compare` and `history` see no request. */
export function findWrongCounts(result, facts, {command}) {
	if (['watch', 'compare', 'history'].includes(command)) return [];
	// A hung request that its client closes early can be counted as failed or as cancelled.
	const maxCount = facts.requests.filter(({outcome}) => ['rejected', 'disconnected', 'hung'].includes(outcome)).length;
	// A restart also closes idle connections. The server never sees a request that a client writes to one of them.
	const maxUnloggedCount = facts.restartCount;
	const claim = result.claims?.find(({id}) => id === 'requests');
	const isCorrect = count => count >= facts.failedCount && count <= maxCount + maxUnloggedCount;
	if (!claim || claim.status === 'unknown' || isCorrect(claim.observed)) return [];
	return [
		`claim requests has ${claim.observed} failed of ${claim.total}, log has ${facts.failedCount} failed of ${facts.requests.length}`,
	];
}
