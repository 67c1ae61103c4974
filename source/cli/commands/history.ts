import {existsSync, statSync} from 'node:fs';
import {UserError} from '../../base/errors.ts';
import {formatPlural} from '../../base/format.ts';
import {buildHistoryClaims} from '../../compare/history/claims.ts';
import {type DirectoryContents, readResultDirectory} from '../../compare/history/directory.ts';
import {buildRunHistory, getRunKind, type PastRun} from '../../compare/history/runs.ts';
import {computeTrends, type Trend} from '../../compare/history/trends.ts';
import {resultsDirectory} from '../../journal/journal.ts';
import type {Score} from '../../steps/shared/comparison/scores.ts';
import {parseComparisonOptions} from '../comparison-options.ts';
import {exitStatus} from '../exit-status.ts';
import type {Flags} from '../flags.ts';
import {type Host, shouldShowDashboard} from '../host.ts';
import {getScreenOptions} from '../screen-options.ts';
import {printWithBackpressure} from '../standard-output.ts';

const toMetricJson = ({name, title, level, unit}: Score) => ({name, title, level, unit});

const toRunJson = ({name, result, score, scores, defect, changes}: PastRun) => ({
	file: name,
	generated: result.generated,
	label: result.label,
	scenario: getRunKind(result),
	url: result.server.url,
	model: result.server.model,
	simulated: result.simulated,
	status: result.status,
	verdict: result.verdict,
	flaw: defect,
	figures: [...new Set(score ? [score, ...scores] : scores)].map(metricScore => ({
		...toMetricJson(metricScore),
		value: metricScore.value,
	})),
	setup: changes,
});

const toTrendJson = ({runs, score, current, changePoints, failureStreak}: Trend) => ({
	scenario: runs[0] && getRunKind(runs[0].result),
	url: runs.at(-1)?.result.server.url,
	files: runs.map(run => run.name),
	figure: toMetricJson(score),
	current,
	shifts: changePoints.map(changePoint => ({
		file: changePoint.run.name,
		generated: changePoint.run.result.generated,
		figure: toMetricJson(changePoint.score),
		verdict: changePoint.verdict,
		before: changePoint.before,
		after: changePoint.after,
		runs_after: changePoint.runsAfter,
		gradual: changePoint.isGradual,
		lasts: changePoint.isPersistent,
		setup: changePoint.changes,
	})),
	failing_since: failureStreak?.run.name ?? null,
});

function buildSkippedFileNotes({damaged, other}: DirectoryContents): string[] {
	const counts = [
		damaged.length > 0 && formatPlural(damaged.length, 'damaged result'),
		other.length > 0 && formatPlural(other.length, 'other JSON file'),
	].filter(Boolean);
	return counts.length > 0 ? [`Left out: ${counts.join(' and ')}.`, ...damaged.map(file => file.reason)] : [];
}

export default async function runHistoryCommand(
	[directory = resultsDirectory]: string[],
	flags: Flags,
	host: Host,
): Promise<number> {
	const {by, threshold} = parseComparisonOptions(flags);
	if (!existsSync(directory))
		throw new UserError(
			`There is no directory ${directory}. Name the one that holds your results: turnscope history DIR.`,
		);
	if (!statSync(directory).isDirectory())
		throw new UserError(
			`${directory} is a file. Give history the directory that holds it, or open it with turnscope show.`,
		);

	const contents = await readResultDirectory(directory);
	if (contents.runs.length === 0) {
		const [firstDamagedFile] = contents.damaged;
		throw new UserError(
			firstDamagedFile?.reason ?? `The directory ${directory} holds no result. Save one there with turnscope run.`,
		);
	}
	const runs = buildRunHistory(contents.runs, by);
	if (by && !runs.some(run => run.score))
		throw new UserError(`No run in ${directory} has the metric ${by}. Leave --by out.`);
	const trends = computeTrends(runs, threshold);

	if (flags.json) {
		const json = {
			claims: buildHistoryClaims(trends),
			runs: runs.map(toRunJson),
			trends: trends.map(toTrendJson),
			damaged: contents.damaged,
			other: contents.other,
		};
		await printWithBackpressure(host, `${JSON.stringify(json, null, 2)}\n`);
	} else {
		const {formatHistoryReport} = await import('../../compare/history/report.ts');
		const renderOptions = {...getScreenOptions(host), listAllRuns: !shouldShowDashboard(host, flags)};
		await printWithBackpressure(
			host,
			`${formatHistoryReport({runs, trends, notes: buildSkippedFileNotes(contents)}, renderOptions)}\n`,
		);
	}
	return exitStatus.done;
}
