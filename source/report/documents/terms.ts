import {hasPoints, hasRows} from '../../render/view-model.ts';
import type {ReportDocument} from './document.ts';

type GlossaryEntry = {term: string; definition: string};

const glossary: [term: string, usedWhere: RegExp, meaning: string][] = [
	['agent', /\bagents?\b/i, 'One concurrent session. “4 warm” is four of them at once.'],
	['developer', /developer/i, 'One person at work with a coding agent, with pauses for tools and for thought.'],
	['turn', /\bturns?\b/i, 'One request of an agent and its response. Each prompt holds the whole conversation so far.'],
	['warm', /\bwarm\b/, 'Each prompt begins with the one before it, so the server can reuse its cache.'],
	['cold', /\bcold\b/, 'Each prompt begins differently, so the server has to compute all of it.'],
	[
		'time per turn',
		/time per turn|time\/turn/i,
		'The mean latency of a turn: from sending a request to the end of its response.',
	],
	['TTFT', /TTFT|first token/, 'Time to first token: from sending a request to the first output of its response.'],
	['TPOT', /TPOT/, 'Time per output token, after the first.'],
	['prefill', /prefill/i, 'The server’s work on a prompt, before it can give the first token.'],
	['decode', /decod/i, 'How fast one response arrives after its first token, in tokens a second (tok/s).'],
	['stall', /\bstall/i, 'The longest pause in the middle of a response.'],
	['cache hits', /\bhits?\b/i, 'Cache hit rate: the fraction of prompt tokens that came from the prefix cache.'],
	['expected', /\bexpected\b/, 'The hit rate that a perfect cache would give these prompts.'],
	['context', /\bcontext/i, 'The size of a prompt, in tokens.'],
	['context length', /context length/i, 'The most tokens that one request may hold, prompt and response together.'],
	['KV cache', /KV/, 'The memory in which the server keeps the prompts that it has computed, in tokens.'],
	['slots', /\bslots?\b/, 'The number of requests that the server runs at once.'],
	['preemption', /preempt/i, 'The server suspended a running request for lack of KV cache, to recompute it later.'],
	['SLO', /\bslo\b/i, 'Service-level objective: the latency and decode limits that a request must meet.'],
	['goodput', /goodput/i, 'Requests a second that met the SLO.'],
	['p50, p95', /\bp\d\d\b/, 'Percentiles. Half of the requests are within p50, and 95 in 100 are within p95.'],
	['needle', /needle/i, 'A fact that is hidden in a long prompt, and that the model is asked to find.'],
	['miss', /\bmiss(es|ed)?\b/i, 'A request for which the server recomputed tokens that it could have cached.'],
	['worst', /\bworst\b/, 'The slowest request of a turn or batch.'],
	['interval', /\binterval\b/, 'The range in which the true change probably lies, allowing for noise.'],
	['tied with', /tied with/, 'The two are too close, or the runs too noisy, to say that one is better.'],
	['inconclusive', /inconclusive/, 'The runs are too few or too noisy to tell a change from no change.'],
];

function extractDocumentText({summaries, findings, sections, metadata}: ReportDocument): string {
	const tables = sections.flatMap(section => section.tables.filter(hasRows));
	const charts = sections.flatMap(section => section.charts.filter(hasPoints));
	return [
		...[...summaries, ...sections.flatMap(section => section.summary ?? [])].flatMap(summary => [
			summary.headline,
			...summary.details,
			summary.advice,
		]),
		...findings.flatMap(finding => [finding.message, finding.advice]),
		...tables.flatMap(table => [table.title, ...table.columns.map(column => column.title), ...table.rows.flat()]),
		...charts.flatMap(chart => [chart.title, chart.xLabel, ...chart.series.map(series => series.name)]),
		...metadata.flatMap(metadataEntry => [metadataEntry.name, ...metadataEntry.lines]),
	].join('\n');
}

/** Returns the glossary entries for the terms that occur in `document`. */
export function findGlossaryEntries(document: ReportDocument): GlossaryEntry[] {
	const documentText = extractDocumentText(document);
	return glossary.flatMap(([term, usagePattern, definition]) =>
		usagePattern.test(documentText) ? {term, definition} : [],
	);
}
