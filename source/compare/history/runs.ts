import type {Result} from '../../results/schema.ts';
import {findIntentionalChanges, normalizeLoopbackUrl} from '../../steps/shared/comparison/configuration-diff.ts';
import type {Score, ScoreName} from '../../steps/shared/comparison/scores.ts';
import type {ConfigurationChange} from '../../steps/shared/comparison/types.ts';
import type {NamedResult} from '../configurations.ts';
import {computeRunScores, getRunDefect, selectPrimaryScore} from '../scores.ts';

export type PastRun = NamedResult & {
	/** Unix time in seconds. */
	began_s: number;
	/** Equal for the runs of one scenario on one server. */
	seriesKey: string;
	scores: Score[];
	/** The score that the trend tracks. */
	score: Score | null;
	/** Why the run's scores are excluded from the trend. */
	defect: string | null;
	/** Configuration changes since the previous run of the series. */
	changes: ConfigurationChange[];
};

export const getRunKind = ({mode, scenario}: Result): string => (mode === 'run' ? scenario.name : mode);

/** Ignores a simulator's URL, because a demo uses a new port each time. */
export const getRunServerName = ({simulated, server}: Result): string =>
	simulated ? 'the simulator' : normalizeLoopbackUrl(server.url);

/** Ignores the URL: within one series it differs only by the simulator's port. */
export const findConfigurationChanges = (before: Result | undefined, after: Result): ConfigurationChange[] =>
	before ? findIntentionalChanges(before, after).filter(change => change.name !== 'url') : [];

/** Returns the runs in chronological order. */
export function buildRunHistory(files: NamedResult[], by: ScoreName | undefined): PastRun[] {
	const latestBySeries = new Map<string, Result>();
	const runs = files
		.map(file => ({...file, began_s: Date.parse(file.result.generated) / 1000}))
		.sort((first, second) => first.began_s - second.began_s)
		.map(file => {
			const {result} = file;
			const seriesKey = `${getRunKind(result)}\n${getRunServerName(result)}`;
			const previous = latestBySeries.get(seriesKey);
			latestBySeries.set(seriesKey, result);
			const changes = findConfigurationChanges(previous, result);
			const scores = computeRunScores(result);
			const score = selectPrimaryScore(scores, by) ?? null;
			return {...file, seriesKey, scores, score, defect: score?.defect ?? getRunDefect(result), changes};
		});
	// If other runs of the series have speed scores, a run with only `checks` failed to measure them and is not a
	// different workload.
	const seriesWithSpeeds = new Set(
		runs.filter(({score}) => score && score.name !== 'checks').map(run => run.seriesKey),
	);
	return runs.map(run =>
		run.score?.name === 'checks' && seriesWithSpeeds.has(run.seriesKey) ? {...run, score: null} : run,
	);
}
