import {formatPlural} from '../../base/format.ts';
import {statusSymbols} from '../../render/symbols.ts';
import {evaluateRules, isLevelFinished} from '../../schema/rule.ts';
import {createObservation, type GateObservation} from '../gate-observation.ts';
import type {ProgressLine, StepKind} from '../kind.ts';
import {buildToolcallsClaims} from './claims.ts';
import {toolCheckRules} from './findings.ts';
import {plainReplyCheckName, probeSets, toolCheckNames} from './names.ts';
import {buildToolcallsSections, getChecksWithPlainReply} from './page.ts';
import {buildProbeObservations, filterByOutcome, formatProbeCounts, probeRules} from './probe-reports.ts';
import type {Toolcalls, ToolcallsFields, ToolcallsRecords, ToolcallsResult} from './schema.ts';
import {summarizeToolcallsStep} from './summary.ts';

const getAllChecks = ({toolcalls}: ToolcallsResult) => toolcalls.flatMap(section => section.checks);

/** The plain reply is not a tool check, so it is excluded from the count. */
function formatSharedText(passedNames: string[]): string {
	const checks = passedNames.filter(name => name !== plainReplyCheckName);
	const plainReplyPrefix = checks.length < passedNames.length ? 'a plain response and ' : '';
	return `${plainReplyPrefix}${formatPlural(checks.length, 'tool check')} passed: ${checks.join(', ')}`;
}

const buildCheckObservations = ({toolcalls}: ToolcallsResult): GateObservation[] =>
	toolcalls.flatMap(getChecksWithPlainReply).map(({name, pass, detail}) => {
		const status = pass === null ? 'untested' : pass ? 'pass' : 'fail';
		return name === plainReplyCheckName
			? createObservation(status, name, detail, 'text', name)
			: createObservation(status, name, detail, 'tool_calls');
	});

function buildProgressLines({levels, scenario}: ToolcallsResult, {step, passed, total, parser_probes}: Toolcalls) {
	if (levels.some(level => level.step === step && !isLevelFinished(level))) return [];
	const lines: ProgressLine[] = [[`tools ${step}`, () => `tools: ${passed} of ${total} checks passed`]];
	const plannedProbes = scenario.steps[step]?.parser_probes === 'all' ? probeSets.all : probeSets.editing;
	if (parser_probes.length === plannedProbes.length) {
		lines.push([`parser probes ${step}`, () => `parser probes: ${formatProbeCounts(parser_probes)}`]);
	}
	return lines;
}

export const toolcallsKind: StepKind<ToolcallsFields, ToolcallsRecords> = {
	name: 'toolcalls',
	createEmptyFields: () => ({toolcalls: []}),
	summarize: summarizeToolcallsStep,
	listSectionSteps: result => result.toolcalls,
	buildSections: buildToolcallsSections,
	detectFindings: context => evaluateRules([...toolCheckRules, ...probeRules], context),

	buildClaims: result => result.toolcalls.flatMap(section => buildToolcallsClaims(section, result)),
	countExplainedFailures: result => getAllChecks(result).filter(({cause}) => cause === 'tools_rejected').length,

	getProgressLines: result => result.toolcalls.flatMap(section => buildProgressLines(result, section)),
	hidesRequests: true,
	stageName: 'tools',
	getStage({toolcalls}, {level, status}) {
		const section = toolcalls.find(({step}) => step === level.step);
		if (!section || status === 'running' || status === 'pending') return null;
		const hasEngineError = filterByOutcome(section.parser_probes, 'engine_fault').length > 0;
		const stageStatus = status === 'ok' && (section.passed < section.total || hasEngineError) ? 'failed' : status;
		return {
			status: stageStatus,
			mark: statusSymbols[stageStatus],
			text: `tools ${section.passed}/${section.total}`,
			detail: hasEngineError ? ', parser fault' : '',
		};
	},

	buildGateObservations: result => [...buildCheckObservations(result), ...buildProbeObservations(result)],
	briefGateLines: {names: [plainReplyCheckName, ...toolCheckNames], sharedName: 'checks', formatSharedText},
};
