// Derives from the injector's log what clients experienced.

/** A shorter added delay is neither harm nor proof of health, so either verdict is accepted. */
const minHarmfulDelay_s = 1;
/** A client that closes a hung request sooner was cancelling it anyway. */
const minHarmfulHang_s = 5;
const minHarmfulLostTokens = 2000;

const contentEffects = [
	'output_truncated',
	'prompt_truncated',
	'part_dropped',
	'call_corrupted',
	'text_corrupted',
	'model_substituted',
	'usage_misreported',
];

export const isFailed = ({outcome, duration_s}) =>
	outcome === 'rejected' || outcome === 'disconnected' || (outcome === 'hung' && duration_s >= minHarmfulHang_s);

/** Returns the kind of harm to the client of one request, or null. Agents compact by usage, so wrong usage is harm. */
export function getHarm(entry) {
	if (isFailed(entry)) return entry.outcome;
	if (entry.outcome === 'completed' && contentEffects.includes(entry.effect)) return entry.effect;
	if (entry.effect === 'slowed' && entry.delay_s >= minHarmfulDelay_s) return 'slowed';
	return entry.effect === 'cache_dropped' && entry.lostTokens >= minHarmfulLostTokens ? 'cache_dropped' : null;
}

/** Merges `logs` into the facts that the oracle's predicates read. */
export function summarizeLogs(logs) {
	const requests = logs.flatMap(log => log.requests.map(entry => ({...entry, isUnsaved: log.isUnsaved})));
	const hasEffect = (...effects) => requests.some(({effect}) => effects.includes(effect));
	return {
		requests,
		hasEffect,
		hasStatus: status => requests.some(entry => entry.status === status),
		isHealthy: requests.every(entry => !entry.effect && !isFailed(entry)),
		failedCount: requests.filter(isFailed).length,
		isStoppedEarly: logs.some(log => log.requests.length < log.plannedCount),
		restartCount: logs.flatMap(log => log.restarts).length,
		hasRestart: logs.some(log => log.restarts.length > 0),
		hasCacheHit: requests.some(({cachedTokens, isCacheHit}) => isCacheHit && cachedTokens > 0),
	};
}
