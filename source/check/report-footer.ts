/**
 * Formats the footer of a check report: findings, fixes and verdict. This is the part that stays visible in a short
 * terminal.
 */

import {sanitizeTerminalText} from '../base/text.ts';
import {formatFindingLines} from '../render/describe.ts';
import {wrapText} from '../render/terminal/lines.ts';
import {statusColorStyles, style} from '../render/terminal/style.ts';
import {claimStatusColors} from '../render/verdict-summary.ts';
import {
	formatAdviceLines,
	formatAgentFixLines,
	formatAgentHintLines,
	isAgentFix,
	isRejectionCoveredByAgentFix,
} from '../report/agents.ts';
import {startsWithSentence} from '../report/verdict.ts';
import type {Result} from '../results/schema.ts';
import {computeResultVerdict} from '../results/verdict.ts';
import type {Finding} from '../schema/finding.ts';
import type {Gate} from '../schema/gate.ts';
import {isBlockingClient} from './claims/clients.ts';

const prependHeading = (heading: string, lines: string[], columns: number) =>
	lines.length > 0 ? [...wrapText(heading, columns), ...lines] : [];

/** Assigns each fix to exactly one location: its finding, or the list of per-agent fixes. */
function partitionAdvice(result: Result, gate: Gate, columns: number) {
	const hasNonAgentFailure = !gate.pass && !result.compatibility.some(client => isBlockingClient(client, result));
	// A finding may have caused the check to fail, so its fix must not move under the "did not fail the check" heading.
	const shouldOmitAdvice = (finding: Finding) =>
		isRejectionCoveredByAgentFix(result, finding) || (!hasNonAgentFailure && isAgentFix(result, finding.advice));
	const findings = result.findings.map(finding => (shouldOmitAdvice(finding) ? {...finding, advice: ''} : finding));
	const findingAdvice = findings.map(({advice}) => advice);
	const fixLines = formatAgentFixLines(result, columns, findingAdvice);
	if (!hasNonAgentFailure) return {findings, agentFixLines: fixLines, optionalFixLines: []};
	const optionalFixLines = prependHeading('These did not fail the check, but are worth fixing:', fixLines, columns);
	return {findings, agentFixLines: [], optionalFixLines};
}

function formatVerdictLines(result: Result, gate: Gate, columns: number): string[] {
	const statusColor = claimStatusColors[computeResultVerdict(result).status];
	return wrapText(sanitizeTerminalText(gate.verdict), columns).map(line =>
		style.bold(statusColor ? statusColorStyles[statusColor](line) : line),
	);
}

/**
 * Returns the footer as blocks of lines. The fixes of the warnings and errors are deduplicated and directly above the
 * verdict, so that only the problem descriptions can scroll out of view.
 */
export function formatCheckFooterBlocks(result: Result, gate: Gate, columns: number): string[][] {
	const {findings, agentFixLines, optionalFixLines} = partitionAdvice(result, gate, columns);
	const {headline} = computeResultVerdict(result);
	// The banner has the finding of the headline.
	const isReported = (finding: Finding) =>
		startsWithSentence(finding, headline) || gate.verdict.includes(finding.message);
	const findingLines = findings.flatMap(finding => {
		if (finding.severity === 'info') return formatFindingLines(finding, columns);
		return isReported(finding) ? [] : formatFindingLines({...finding, advice: ''}, columns);
	});
	const claimFixes = result.claims.flatMap(({id, fix}) =>
		fix && id !== 'client' && !result.findings.some(({advice}) => advice === fix) ? fix : [],
	);
	const findingFixes = findings.flatMap(({severity, advice}) => (severity === 'info' ? [] : advice));
	const fixes = [...new Set([...findingFixes, ...claimFixes])];
	// A claim's fix can extend the advice of its finding.
	const fixLines = fixes
		.filter(fix => !fixes.some(otherFix => otherFix !== fix && otherFix.startsWith(fix)))
		.flatMap(fix => formatAdviceLines(fix, columns));
	return [
		findingLines,
		[...optionalFixLines, ...formatAgentHintLines(result, columns)],
		[...fixLines, ...agentFixLines],
		formatVerdictLines(result, gate, columns),
	];
}
