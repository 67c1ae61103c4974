/**
 * Runs fixed team sizes starting at `initialDevelopers`, up or down in steps of 5% (at least one developer), until
 * `meets_slo` changes.
 */
export async function findCapacityByLongRuns(initialDevelopers, runFixedTeam) {
	const stride = Math.max(1, Math.round(initialDevelopers * 0.05));
	const levelsByDevelopers = new Map();
	for (let developers = Math.max(1, initialDevelopers); developers > 0 && !levelsByDevelopers.has(developers);) {
		const [level] = (await runFixedTeam(developers)).levels;
		levelsByDevelopers.set(developers, level);
		developers += level.meets_slo ? stride : -stride;
	}
	const levels = [...levelsByDevelopers.values()].sort((a, b) => a.developers - b.developers);
	return {met: levels.findLast(level => level.meets_slo), missed: levels.find(level => !level.meets_slo)};
}
