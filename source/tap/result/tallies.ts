import type {CheckId, CheckTallies, CheckTally, RequestChecks} from '../../schema/tap-checks.ts';

/** Weight of the newest request in `recent_rate`. */
const smoothingWeight = 0.05;

const emptyTally: CheckTally = {total: 0, observed: 0, recent_rate: 0, peak_rate: 0, last_s: null, latest: null};

export const getTally = (tallies: CheckTallies, id: CheckId): CheckTally => tallies[id] ?? emptyTally;

/** Returns `tallies` with the checks of one request that ended at `t_s`. */
export function addChecksToTallies(tallies: CheckTallies, checks: RequestChecks, t_s: number): CheckTallies {
	const updatedEntries = Object.entries(checks).map(([id, anomaly]): [string, CheckTally] => {
		const tally = getTally(tallies, id as CheckId);
		const recent_rate = tally.recent_rate * (1 - smoothingWeight) + (anomaly ? smoothingWeight : 0);
		const peak_rate = Math.max(tally.peak_rate, recent_rate);
		const anomalyFields = anomaly && {observed: tally.observed + 1, last_s: t_s, latest: anomaly};
		return [id, {...tally, total: tally.total + 1, recent_rate, peak_rate, ...anomalyFields}];
	});
	return {...tallies, ...Object.fromEntries(updatedEntries)};
}
