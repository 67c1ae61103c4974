import {formatReportTitle, formatRunLine, formatServerLine} from '../../render/describe.ts';
import {joinWithDots} from '../../render/symbols.ts';
import type {SectionSummary} from '../../render/view-model.ts';
import type {Result} from '../../results/schema.ts';
import {sortBySeverity} from '../../schema/rule.ts';
import {buildSections} from '../sections.ts';
import {buildResultSummary, getUnreportedSummary, mergeFindings} from '../verdict.ts';
import type {ReportDocument} from './document.ts';
import {collectCommands, describeScenarioSlos, describeWorkload} from './method.ts';

/** Warns that `results` come from the simulator, so that they are not mistaken for measurements of a real server. */
export const buildSimulationWarning = (results: Result[]): SectionSummary[] =>
	results.some(result => result.simulated)
		? [{statusColor: 'warning', headline: 'SIMULATED: these metrics are not those of a real server.', details: []}]
		: [];

export const formatMeasuredBy = ({software}: Result): string =>
	`measured by turnscope ${software.turnscope ?? ''}`.trim();

export function buildRunDocument(result: Result): ReportDocument {
	const verdict = buildResultSummary(result);
	const {summary, findings} = mergeFindings(verdict, result.findings);
	return {
		gate: result.gate && {statusColor: verdict.statusColor, headline: result.gate.verdict, details: []},
		title: formatReportTitle(result),
		// The sentence of the gate already has the verdict.
		summaries: [...(result.gate ? [] : [summary]), ...buildSimulationWarning([result])],
		findings: result.gate ? sortBySeverity(result.findings) : findings,
		sections: buildSections(result).map(section => ({...section, summary: getUnreportedSummary(section, verdict)})),
		metadata: [
			{name: 'Server', lines: [joinWithDots([formatServerLine(result), result.server.model_detail])]},
			{name: 'Run', lines: [joinWithDots([formatRunLine(result), formatMeasuredBy(result)])]},
			{name: 'Notes', lines: result.notes ? [result.notes] : []},
			{name: 'Workload', lines: describeWorkload(result)},
			{name: 'slo', lines: describeScenarioSlos(result)},
		].filter(metadataEntry => metadataEntry.lines.length > 0),
		...collectCommands([result]),
	};
}
