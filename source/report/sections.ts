import type {Section} from '../render/view-model.ts';
import {findModeDefinition} from '../results/all-modes.ts';
import type {Result} from '../results/schema.ts';
import {stepKinds} from '../steps/all-kinds.ts';
import {buildGpuSections} from './sections/gpu.ts';
import {buildLevelsSection} from './sections/levels.ts';
import {buildReplicaSections} from './sections/replicas.ts';
import {buildServingSections} from './sections/serving.ts';

const sectionBuilders: ((result: Result) => Section[])[] = [
	...stepKinds.map(kind => kind.buildSections),
	result => findModeDefinition(result)?.buildSections(result) ?? [],
	buildReplicaSections,
	buildServingSections,
	buildGpuSections,
];

const runWideSortKey = Number.MAX_SAFE_INTEGER;

/** Removes the ✔ from a step summary if a warning or an error applies to that step. */
function clearPassOnWarning(section: Section, {findings}: Result): Section {
	const {summary, step} = section;
	const hasWarning = findings.some(finding => finding.severity !== 'info' && finding.step === step);
	return summary?.statusColor === 'good' && step !== null && hasWarning
		? {...section, summary: {...summary, statusColor: null}}
		: section;
}

/** Builds the tables and charts of `result` in step order. Tables and charts may be empty. */
export function buildSections(result: Result): Section[] {
	const sections = sectionBuilders
		.flatMap(buildKindSections => buildKindSections(result))
		.map(section => clearPassOnWarning(section, result));
	for (const [step, levels] of Map.groupBy(result.levels, level => level.step)) {
		if (!sections.some(section => section.step === step)) sections.push(buildLevelsSection(result, step, levels));
	}
	return sections.sort((a, b) => (a.step ?? runWideSortKey) - (b.step ?? runWideSortKey));
}
