import {formatCount, formatPercent, formatPlural, unknownPlaceholder} from '../../base/format.ts';
import {formatTruncatedList, maxListedItems} from '../../base/format-list.ts';
import {deduplicateBy} from '../../base/statistics.ts';
import {truncateText} from '../../base/text.ts';
import {buildTable, type StatusColor, type Table} from '../../render/view-model.ts';
import {findMatchingScore, getScoreKey, isSpeed, type Score} from '../../steps/shared/comparison/scores.ts';
import type {Comparison} from '../../steps/shared/comparison/types.ts';
import type {MeanScore, RankEntry, Ranking} from '../ranking.ts';
import {formatChangeList, formatMetricValue, formatSignedPercentage} from './messages.ts';
import {formatSetting, getSettingLabel} from './setting-labels.ts';

export const formatScore = ({unit, value}: Pick<Score, 'unit' | 'value'>): string => formatMetricValue(unit, value);

/** Formats a score's title, such as `time per turn (4 warm)`. */
export const formatScoreTitle = ({name, title, level}: Score): string =>
	name === 'agents' || name === 'developers' ? title : `${title} (${level})`;

const formatTitles = (rankEntries: RankEntry[]) => formatTruncatedList(rankEntries.map(rankEntry => rankEntry.title));

function formatTrailingEntry({title, score}: RankEntry, bestScore: Score): string {
	if (!score) return title;
	const change = isSpeed(score) ? ` (${formatSignedPercentage(score.value / bestScore.value - 1)}%)` : '';
	return `${title} ${formatScore(score)}${change}`;
}

/** An entry's `rows` compare it with the top entry, so a `better` row is a trade-off of choosing the top entry. */
function describeTradeOffs(otherEntries: RankEntry[]): string[] {
	const sentences = otherEntries.flatMap(({title, rows}) => {
		const betterRows = rows.filter(row => row.verdict === 'better');
		return betterRows.length > 0 ? [`Choosing ${title} instead would gain: ${formatChangeList(betterRows, 2)}.`] : [];
	});
	return sentences.slice(0, maxListedItems);
}

/** Describes the trailing configurations, the trade-offs of choosing the leader, and the unranked configurations. */
export function describeStandings({standings: rankEntries}: Ranking): string[] {
	const [topEntry, ...otherEntries] = rankEntries.filter(rankEntry => rankEntry.place !== 'unranked');
	const bestScore = topEntry?.score;
	const trailingTexts = otherEntries.flatMap(entry =>
		bestScore && entry.place === 'behind' ? formatTrailingEntry(entry, bestScore) : [],
	);
	return [
		...(trailingTexts.length > 0 ? [`Behind: ${formatTruncatedList(trailingTexts)}.`] : []),
		...describeTradeOffs(otherEntries),
		...[...Map.groupBy(rankEntries, rankEntry => rankEntry.reason)].flatMap(([reason, group]) =>
			reason ? [`Not ranked: ${formatTitles(group)} (${reason}).`] : [],
		),
	];
}

type RankingCell = {text: string; statusColor: StatusColor | null};
type RankingRow = {heading: string; getCell(rankEntry: RankEntry): RankingCell | string};

const rankCells: Record<RankEntry['place'], RankingCell> = {
	best: {text: '✔ best', statusColor: 'good'},
	level: {text: 'level', statusColor: null},
	inconclusive: {text: 'inconclusive', statusColor: null},
	behind: {text: 'behind', statusColor: null},
	unranked: {text: 'not ranked', statusColor: 'warning'},
};

function buildScoreCell(rankEntry: RankEntry, referenceScore: Score): RankingCell {
	const score = findMatchingScore(referenceScore, rankEntry.scores);
	const verdict = rankEntry.rows.find(row => getScoreKey(row) === getScoreKey(referenceScore))?.verdict;
	const text = score ? formatScore(score) : unknownPlaceholder;
	if (verdict === 'better') return {text: `✔ ${text}`, statusColor: 'good'};
	return verdict === 'worse' ? {text: `✘ ${text}`, statusColor: 'bad'} : {text, statusColor: null};
}

function formatRunSpread(score: MeanScore | null, runs: number): string {
	if (!score || runs < 2) return formatCount(runs);
	const halfRange = (score.highest - score.lowest) / 2;
	return `${formatCount(runs)} (±${isSpeed(score) ? formatPercent(halfRange / (score.lowest + halfRange)) : formatMetricValue(score.unit, halfRange)})`;
}

/**
 * Selects all metrics of the ranking level, then the first metric of each other level that several configurations
 * share.
 */
function selectDisplayedScores({by, standings: rankEntries}: Ranking): Score[] {
	const allScores = rankEntries.flatMap(rankEntry => rankEntry.scores);
	const commonScores = [...Map.groupBy(allScores, getScoreKey).values()].flatMap(([score, second]) =>
		score && second ? [score] : [],
	);
	const otherLevelScores = commonScores.filter(score => score.level !== by.level);
	return [
		by,
		...commonScores.filter(score => score.level === by.level && score.metric !== by.metric),
		...deduplicateBy(otherLevelScores, score => score.level),
	];
}

/**
 * Values with a long common prefix, such as URLs or paths, would truncate to identical text, so they are truncated at
 * the start instead.
 */
function truncateSettingValue(value: string, allValues: string[], maxCellWidth: number): string {
	const truncated = truncateText(value, maxCellWidth);
	const isAmbiguous = allValues.some(
		otherValue => otherValue !== value && truncateText(otherValue, maxCellWidth) === truncated,
	);
	return isAmbiguous && value.length > maxCellWidth ? `…${value.slice(1 - maxCellWidth)}` : truncated;
}

/** Builds one row per setting that differs between the configurations. */
function buildSettingRows({baseline, files}: Comparison, maxCellWidth: number): RankingRow[] {
	const changes = files.flatMap(({title, setup}) => setup.map(change => ({...change, title})));
	// One flag can change several steps identically; those changes share a label.
	return [...Map.groupBy(changes, change => getSettingLabel(change.name))].map(([heading, settingChanges]) => ({
		heading,
		getCell({title}) {
			const entryChange = title === baseline.title ? undefined : settingChanges.find(change => change.title === title);
			const allValues = settingChanges.flatMap(({name, before, after}) => [
				formatSetting(name, before),
				formatSetting(name, after),
			]);
			const [baselineValue = unknownPlaceholder] = allValues;
			return truncateSettingValue(
				entryChange ? formatSetting(entryChange.name, entryChange.after) : baselineValue,
				allValues,
				maxCellWidth,
			);
		},
	}));
}

type RankingTableLimits = {
	/** Maximum width of a title or setting value, in characters. */
	maxCellWidth: number;
	/** Maximum number of metric rows, and separately of setting rows. */
	maxRows: number;
};

function formatRankingLegend({standings: rankEntries}: Ranking): string {
	const [topEntry] = rankEntries;
	const hasVerdictSymbols = rankEntries.some(({rows}) =>
		rows.some(row => row.verdict === 'worse' || row.verdict === 'better'),
	);
	const hasRepeats = rankEntries.some(rankEntry => rankEntry.runs > 1);
	return [
		hasVerdictSymbols && `✘ is worse than ${topEntry?.title} beyond noise, and ✔ is better.`,
		hasRepeats && '± is the spread of the first metric over the runs.',
	]
		.filter(Boolean)
		.join(' ');
}

/** Builds a table with one column per configuration, best first. */
export function buildRankingTable(
	ranking: Ranking,
	comparison: Comparison,
	{maxCellWidth, maxRows}: RankingTableLimits,
): Table {
	const {standings: rankEntries} = ranking;
	const scores = selectDisplayedScores(ranking);
	const settingRows = buildSettingRows(comparison, maxCellWidth);
	const runCountRow: RankingRow = {
		heading: 'runs',
		getCell: rankEntry => formatRunSpread(rankEntry.score, rankEntry.runs),
	};
	const tableRows: RankingRow[] = [
		{heading: '', getCell: ({place}) => rankCells[place]},
		...scores.slice(0, maxRows).map((score): RankingRow => {
			return {heading: `${score.level} ${score.title}`, getCell: rankEntry => buildScoreCell(rankEntry, score)};
		}),
		...(rankEntries.some(rankEntry => rankEntry.runs > 1) ? [runCountRow] : []),
		...settingRows.slice(0, maxRows),
	];
	const omittedCount = Math.max(0, scores.length - maxRows) + Math.max(0, settingRows.length - maxRows);
	return buildTable(
		'',
		tableRows,
		[
			['', tableRow => tableRow.heading],
			...rankEntries.map((rankEntry): [string, (tableRow: RankingRow) => RankingCell | string] => [
				truncateText(rankEntry.title, maxCellWidth),
				tableRow => tableRow.getCell(rankEntry),
			]),
		],
		[formatRankingLegend(ranking), omittedCount > 0 && `--format md shows ${formatPlural(omittedCount, 'more row')}.`],
	);
}

/** Builds a table with one row per configuration, for when there are too many for one column each. */
export const buildRankingList = (ranking: Ranking): Table =>
	buildTable(
		'',
		ranking.standings,
		[
			['', rankEntry => rankEntry.title],
			['', ({place}) => rankCells[place], 0, 'left'],
			...selectDisplayedScores(ranking)
				.filter(score => score.level === ranking.by.level)
				.map((score, index): [string, (rankEntry: RankEntry) => RankingCell, number] => [
					score.title,
					rankEntry => buildScoreCell(rankEntry, score),
					index,
				]),
			['runs', ({score, runs}) => (runs > 1 ? formatRunSpread(score, runs) : ''), 1],
		],
		[`These are the metrics of ${ranking.by.level}.`, formatRankingLegend(ranking)],
	);
