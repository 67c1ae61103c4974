import {formatDateTime, formatPlural} from '../../base/format.ts';
import {formatTruncatedList} from '../../base/format-list.ts';
import {formatServerLine} from '../../render/describe.ts';
import {joinWithDots} from '../../render/symbols.ts';
import type {Table} from '../../render/view-model.ts';
import type {ReportDocument} from '../../report/documents/document.ts';
import {collectCommands, describeScenarioSlos, describeWorkload} from '../../report/documents/method.ts';
import {buildSimulationWarning, formatMeasuredBy} from '../../report/documents/run.ts';
import type {Result} from '../../results/schema.ts';
import type {Comparison} from '../../steps/shared/comparison/types.ts';
import type {ServerConfiguration} from '../configurations.ts';
import type {Ranking} from '../ranking.ts';
import {buildComparisonCharts} from './charts.ts';
import {type ComparedFile, formatRepeatNotes} from './messages.ts';
import {buildRankingList, buildRankingTable} from './ranking.ts';
import {formatConfigurationChanges} from './setting-labels.ts';
import {buildComparisonSummary} from './summary.ts';
import {buildComparisonTable, createRowLookup, formatUnmatchedLines} from './tables.ts';

/** With more configurations than this, each gets one row instead of a column and a table. */
const maxDetailedConfigurations = 6;
const maxCellWidth = 40;

const typicalRequestNote = 'Rows of TTFT and decode are those of the typical request, and can differ from the means.';

/**
 * Lines shared by all configurations appear once. Otherwise each line is prefixed with the configurations it applies
 * to.
 */
function buildMetadataEntry(
	name: string,
	configurations: ServerConfiguration[],
	getLines: (result: Result) => string[],
): ReportDocument['metadata'][number] {
	const identicalGroups = [
		...Map.groupBy(configurations, configuration => getLines(configuration.representative.result).join('\n')).values(),
	];
	const lines = identicalGroups.flatMap(group => {
		const groupLines = getLines((group[0] as ServerConfiguration).representative.result);
		return identicalGroups.length === 1
			? groupLines
			: groupLines.map(line => `${formatTruncatedList(group.map(configuration => configuration.title))}: ${line}`);
	});
	return {name, lines};
}

function formatRunsLine({title, runs, representative}: ServerConfiguration): string {
	const dateText = `${runs.length > 1 ? `${formatPlural(runs.length, 'run')} from ` : ''}${formatDateTime(representative.result.generated)}`;
	return `${title}: ${joinWithDots([dateText, formatMeasuredBy(representative.result), representative.result.notes])}`;
}

export function buildComparisonDocument(
	configurations: ServerConfiguration[],
	comparison: Comparison,
	ranking: Ranking | null,
): ReportDocument {
	const {baseline, files} = comparison;
	const getFileRows = createRowLookup(comparison);
	const results = configurations.map(configuration => configuration.representative.result);
	const isDetailed = configurations.length <= maxDetailedConfigurations;

	const describeFile = ({title, setup, unmatched}: ComparedFile): string[] => [
		...(setup.length > 0 ? [`What differs in ${title}: ${formatConfigurationChanges(setup).join('; ')}.`] : []),
		...formatUnmatchedLines(unmatched).map(line => `Not compared in ${title}: ${line}.`),
	];

	const buildFileTables = (file: ComparedFile): Table[] =>
		[...Map.groupBy(getFileRows(file), row => row.configuration)].map(([title, rows]) => {
			const {table, notes} = buildComparisonTable(title, rows, {headings: [baseline.title, file.title]});
			return {...table, note: [typicalRequestNote, ...notes].join(' ')};
		});

	const tableLimits = {maxCellWidth, maxRows: Number.POSITIVE_INFINITY};
	const overviewTables = ranking
		? [isDetailed ? buildRankingTable(ranking, comparison, tableLimits) : buildRankingList(ranking)]
		: [];
	const charts = isDetailed ? buildComparisonCharts(comparison) : [];
	const detailSections = files.map(file => ({
		tables: isDetailed ? buildFileTables(file) : [],
		charts: [],
	}));
	return {
		title: `turnscope: ${formatTruncatedList(
			configurations.map(configuration => configuration.title),
			maxDetailedConfigurations,
			' vs ',
		)}`,
		summaries: [buildComparisonSummary(comparison, ranking), ...buildSimulationWarning(results)],
		findings: [],
		sections: [{tables: overviewTables, charts}, ...detailSections],
		metadata: [
			buildMetadataEntry('Server', configurations, result => [formatServerLine(result)]),
			{name: 'Differences', lines: files.flatMap(describeFile)},
			{name: 'Runs', lines: [...configurations.map(formatRunsLine), ...formatRepeatNotes(comparison)]},
			buildMetadataEntry('Workload', configurations, describeWorkload),
			buildMetadataEntry('slo', configurations, describeScenarioSlos),
		].filter(metadataEntry => metadataEntry.lines.length > 0),
		...collectCommands(results),
	};
}
