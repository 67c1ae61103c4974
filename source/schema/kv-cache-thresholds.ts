/**
 * Fractions of the KV cache capacity at which it counts as under pressure. They differ because they apply to different
 * quantities, and because a false positive has a different cost in each use.
 */
export const kvCacheThresholds = {
	// Usage gauge: covers running requests only, not the cached prompts of finished ones.

	/** Watch: below this usage, a waiting request is not waiting for KV cache space. */
	waitingForSpace: 0.25,
	/** Watch: below this usage the server is nearly idle, so evicted tokens do not indicate pressure. */
	idle: 0.3,
	/**
	 * Watch: running requests leave little space for cached prompts, which explains a low hit rate. It also explains
	 * queueing if the slot count is unknown.
	 */
	high: 0.7,
	/** Watch: usage plus one more prompt explains queueing even if the slot count, the other cause, is known. */
	full: 0.85,
	/** Dashboard: the gauge turns amber, as a warning before the capacity is exceeded. */
	gaugeWarning: 0.85,
	/** Tap: the highest threshold, because reaching it rules out `other_replica` as the cause of a miss. */
	evictionCertain: 0.9,

	// Sum of the agents' context sizes.

	/** Team: capacity becomes relevant to seed selection. Lower than `teamBottleneck`, as it applies to mean contexts. */
	seedSelection: 0.6,
	/** Team: if cached tokens are not reported, the KV cache is the bottleneck from this fraction. */
	teamBottleneck: 0.8,
	/** Loop: agents below this fraction of the reported capacity should have fitted, so the report is suspect. */
	expectedToFit: 0.8,
} as const;
