import {createOutcomeEntry, matchByKey} from '../shared/comparison/entries.ts';
import type {ComparisonEntry, ComparisonVerdict, RowLocation} from '../shared/comparison/types.ts';
import type {ParserProbe} from './schema.ts';

function classifyProbeChange(before: ParserProbe['outcome'], after: ParserProbe['outcome']): ComparisonVerdict {
	if (before === after) return 'same';
	if (after === 'engine_fault') return 'worse';
	if (before === 'engine_fault') return after === 'pass' ? 'better' : 'inconclusive';
	return before === 'pass' ? 'inconclusive' : 'same';
}

const verdictLabels = {worse: 'the engine now fails', better: 'now passes', inconclusive: 'unsure of'} as const;

/** Compares only the probes present in both runs, so a baseline recorded without probes remains usable. */
export function compareParserProbes(
	location: RowLocation,
	before: ParserProbe[],
	after: ParserProbe[],
): ComparisonEntry[] {
	const {matched} = matchByKey(before, after, probe => probe.name);
	if (matched.length === 0) return [];
	const changes = (['worse', 'better', 'inconclusive'] as const).flatMap(verdict => {
		const names = matched
			.filter(([baseline, candidate]) => classifyProbeChange(baseline.outcome, candidate.outcome) === verdict)
			.map(([baseline]) => baseline.name);
		return names.length > 0 ? {verdict, note: `${verdictLabels[verdict]} ${names.join(', ')}`} : [];
	});
	return [
		createOutcomeEntry({
			...location,
			metric: 'probes passed',
			unit: 'count',
			before: matched.filter(([baseline]) => baseline.outcome === 'pass').length,
			after: matched.filter(([, candidate]) => candidate.outcome === 'pass').length,
			verdict: changes[0]?.verdict ?? 'same',
			note: changes.map(change => change.note).join('; ') || null,
		}),
	];
}
