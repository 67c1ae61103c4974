/** Returns how many agents of `contextTokens` each fit in `kvCacheTokens`. Their shared prefix is stored once. */
export function countAgentsThatFit(
	kvCacheTokens: number | null,
	contextTokens: number | null,
	sharedTokens: number,
	slots: number | null,
) {
	if (kvCacheTokens === null || contextTokens === null) return null;
	const commonTokens = Math.min(sharedTokens, contextTokens - 1);
	return Math.min(
		Math.max(0, Math.floor((kvCacheTokens - commonTokens) / (contextTokens - commonTokens))),
		slots ?? Number.POSITIVE_INFINITY,
	);
}

export const computeResidentTokens = (agentCount: number, contextTokens: number, sharedTokens: number): number =>
	agentCount === 0 ? 0 : sharedTokens + agentCount * (contextTokens - sharedTokens);
