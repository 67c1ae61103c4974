// Reports parser probe results in findings, the gate and the page.

import {formatCount} from '../../base/format.ts';
import {qualifyTitle} from '../../render/origin.ts';
import {buildTable, type Table} from '../../render/view-model.ts';
import type {FindingRule} from '../../schema/rule.ts';
import type {Advice} from '../../schema/server.ts';
import {createObservation, type GateObservation} from '../gate-observation.ts';
import type {ProbeName} from './names.ts';
import type {ParserProbe, Toolcalls, ToolcallsResult} from './schema.ts';

const getParserProbes = ({toolcalls}: ToolcallsResult): ParserProbe[] =>
	toolcalls.flatMap(section => section.parser_probes);

export const filterByOutcome = (probes: ParserProbe[], outcome: ParserProbe['outcome']): ParserProbe[] =>
	probes.filter(probe => probe.outcome === outcome);

export const formatProbeNames = (probes: ParserProbe[]): string =>
	[...new Set(probes.map(probe => probe.name))].join(', ');

/** The subject of the claim about the parser probes. */
export const parserProbesSubject = 'parser probes';

const formatParserFix = ({toolParser}: Advice) =>
	`Update the engine, and check that the parser fits the model. ${toolParser}`;

const probeFailureMessages: Record<ProbeName, {impact: string; formatFix(advice: Advice): string}> = {
	whitespace: {
		impact: 'The server changes an argument that has indentation and a last newline, so edits miss or break the code.',
		formatFix: formatParserFix,
	},
	value_types: {
		impact: 'The server changes arrays, objects, numbers or null in a call, so a client rejects the arguments.',
		formatFix: formatParserFix,
	},
	wide_characters: {
		impact: 'The server breaks an argument that has non-ASCII characters, so such text cannot be written to a file.',
		formatFix: formatParserFix,
	},
	end_marker: {
		impact:
			'The server breaks a call whose argument holds an end marker such as </tool_call>, so such a file cannot be written.',
		formatFix: formatParserFix,
	},
	streamed_parallel: {
		impact: 'The server sends parallel calls differently with and without streaming, so a client loses some of them.',
		formatFix: advice => `${formatParserFix(advice)} Until then, have the client send parallel_tool_calls: false.`,
	},
	long_argument: {
		impact: 'The server buffers an argument until it is complete, so a client that writes a large file may time out.',
		formatFix: advice => `${formatParserFix(advice)} Until then, raise the idle timeouts of the client and any proxy.`,
	},
	call_in_reasoning: {
		impact: 'The server loses or breaks a call when the model reasons, so the client stops without running the tool.',
		formatFix: ({template}) => `Update the engine, or turn the model's reasoning off. ${template}`,
	},
	many_tools: {
		impact: 'The server fails with many tools or a large maxLength, as clients with MCP servers send them.',
		formatFix: () => 'Update the engine. Until then, give the client fewer tools, and none with a large maxLength.',
	},
	required_choice: {
		impact: 'The server does not enforce tool_choice "required", so a client that expects a tool call gets text.',
		formatFix: () => 'Update the engine. Until then, have such a client retry when there is no tool call.',
	},
	cache_hit: {
		impact: 'The server corrupts a call when the prompt hits the cache, as nearly every turn of a client does.',
		formatFix: ({template}) => `Update the engine, or turn its prefix cache off. ${template}`,
	},
};

const detectParserErrors: FindingRule<ToolcallsResult> = ({result, advice}) => {
	const failedNames = new Set(filterByOutcome(getParserProbes(result), 'engine_fault').map(probe => probe.name));
	return Object.entries(probeFailureMessages)
		.filter(([name]) => failedNames.has(name))
		.map(([, {impact, formatFix}]) => ({
			code: 'parser_fault',
			severity: 'error',
			message: impact,
			advice: formatFix(advice),
		}));
};

const detectUnexplainedCalls: FindingRule<ToolcallsResult> = ({result}) => {
	const probes = filterByOutcome(getParserProbes(result), 'unexplained');
	if (probes.length === 0) return null;
	return {
		code: 'tool_call_changed',
		severity: 'warning',
		message: `A tool call did not arrive as requested in ${formatProbeNames(probes)}, and nothing shows whether the model or the engine is at fault.`,
		advice: 'Run it again on the engine itself, if a gateway hides its logprobs, or with another model.',
	};
};

export const probeRules = [detectParserErrors, detectUnexplainedCalls];

const outcomeLabels: Record<ParserProbe['outcome'], {symbol: string; text: string}> = {
	pass: {symbol: '✔', text: 'passed'},
	engine_fault: {symbol: '✘', text: "engine's fault"},
	model_fault: {symbol: '⚠', text: "model's fault"},
	unexplained: {symbol: '⚠', text: 'unexplained'},
	unknown: {symbol: '?', text: 'unknown'},
};

/** Such as "8 passed, 2 unknown". */
export const formatProbeCounts = (probes: ParserProbe[]): string =>
	Object.entries(outcomeLabels)
		.flatMap(([outcome, {text}]) => {
			const probeCount = probes.filter(probe => probe.outcome === outcome).length;
			return probeCount > 0 ? `${formatCount(probeCount)} ${text}` : [];
		})
		.join(', ');

/** Passed probes share one line, as do unknown probes with the same reason, so that the report fits on one screen. */
export function buildProbeObservations(result: ToolcallsResult): GateObservation[] {
	const probes = getParserProbes(result);
	const passedProbes = filterByOutcome(probes, 'pass');
	const unknownProbes = filterByOutcome(probes, 'unknown');
	const individualLines = probes.flatMap(({name, outcome, detail}) => {
		if (outcome === 'pass' || outcome === 'unknown') return [];
		const text = `${outcomeLabels[outcome].text}: ${detail}`;
		const status = ({engine_fault: 'fail', unexplained: 'warning', model_fault: 'info'} as const)[outcome];
		return createObservation(status, name, text, 'tool_calls', parserProbesSubject);
	});
	const unknownLines = [...new Set(unknownProbes.map(probe => probe.detail))].map(detail => {
		const matchingProbes = unknownProbes.filter(probe => probe.detail === detail);
		return matchingProbes.length === 1
			? createObservation('info', formatProbeNames(matchingProbes), `unknown: ${detail}`)
			: createObservation('info', 'unknown probes', `${formatProbeNames(matchingProbes)}: ${detail}`);
	});
	return [
		...(passedProbes.length > 0 ? [createObservation('pass', 'parser probes', formatProbeNames(passedProbes))] : []),
		...individualLines,
		...unknownLines,
	];
}

export function buildProbeTables(section: Toolcalls, sections: Toolcalls[]): Table[] {
	const probes = section.parser_probes;
	if (probes.length === 0) return [];
	const table = buildTable(
		qualifyTitle('Parser probes', section, sections),
		probes,
		[
			['probe', probe => `${outcomeLabels[probe.outcome].symbol} ${probe.name}`],
			['what was seen', probe => probe.detail, 0, 'left'],
		],
		[
			probes.some(probe => probe.outcome !== 'pass') &&
				"✘ the engine's fault; ⚠ the model's, or unexplained; ? unknown. Only ✘ fails the run.",
		],
	);
	return [{...table, headline: formatProbeCounts(probes)}];
}
