import {formatCount} from '../base/format.ts';
import {sanitizeTerminalText} from '../base/text.ts';
import {padEnd, truncateToWidth, wrapText} from '../render/terminal/lines.ts';
import {applyColorMode, highlightSymbols} from '../render/terminal/style.ts';
import type {SectionSummary} from '../render/view-model.ts';
import {formatAgentSettingsBlocks} from '../report/agents.ts';
import {fitsRows, joinBlocks, maxReportWidth, type TextOptions} from '../report/blocks.ts';
import {formatHeadlineLines} from '../report/section-summary.ts';
import {buildResultSummary, startsWithSentence} from '../report/verdict.ts';
import type {Result} from '../results/schema.ts';
import {computeResultVerdict} from '../results/verdict.ts';
import type {ClaimId} from '../schema/claims.ts';
import type {Gate, GateLine} from '../schema/gate.ts';
import {stepKinds} from '../steps/all-kinds.ts';
import {formatAgentsVerdict, getAgentDisplayName} from '../steps/compatibility/messages.ts';
import type {BriefGateLines} from '../steps/kind.ts';
import {collapseBaselineLines, partitionBaselineLines} from './baseline/report.ts';
import {getClaimLineName} from './gate.ts';
import {formatCheckFooterBlocks} from './report-footer.ts';

export type CheckReport = {result: Result; gate: Gate};

const gateStatusSymbols: Record<GateLine['status'], string> = {
	pass: '✔',
	warning: '⚠',
	fail: '✘',
	untested: '?',
	info: '·',
};

const briefGroups = stepKinds.flatMap(kind => kind.briefGateLines ?? []);

const briefLineNames = briefGroups.flatMap(({names, sharedName}) => [sharedName, ...names]);

/** Unless `isUntruncated` is set, each check is limited to two lines. */
function formatGateLines(lines: GateLine[], columns: number, isUntruncated: boolean): string[] {
	const nameWidth = Math.max(...lines.map(({name}) => name.length));
	const availableWidth = Math.max(20, columns - nameWidth - 4);
	return lines.flatMap(({status, name, text}, index) => {
		const duplicateLine = lines.slice(0, index).find(previousLine => previousLine.text === text);
		const isDuplicate = duplicateLine && status !== 'pass' && (status === 'untested' || text.length > availableWidth);
		const displayText = isDuplicate
			? `the same${lines[index - 1]?.text === text ? '' : ` as ${duplicateLine.name}`}`
			: sanitizeTerminalText(text);
		// A passed check in `briefLineNames` is truncated to one line. Other checks may wrap.
		const [firstLine = '', ...remainingLines] =
			status === 'pass' && briefLineNames.includes(name)
				? [truncateToWidth(displayText, availableWidth)]
				: wrapText(displayText, availableWidth);
		const continuationLines =
			isUntruncated || remainingLines.length === 0
				? remainingLines
				: [truncateToWidth(remainingLines.join(' '), availableWidth)];
		const indentedLines = continuationLines.map(line => ' '.repeat(nameWidth + 4) + line);
		return [
			`${highlightSymbols(gateStatusSymbols[status])} ${padEnd(name, nameWidth)}  ${firstLine}`,
			...indentedLines,
		];
	});
}

/** Builds the answer at the top of the report: the worst claim or, if there is none, the comparison with the baseline or the clients that work. */
function buildBanner(result: Result, {pass, reasons}: Gate): SectionSummary {
	const {statusColor, headline} = buildResultSummary(result);
	const problemText = result.findings.find(finding => startsWithSentence(finding, headline))?.message ?? headline;
	const countText = reasons.length > 1 ? ` for ${formatCount(reasons.length)} reasons` : '';
	const clientText = formatAgentsVerdict(result);
	const leadingClaimId = result.claims[0]?.id;
	// A leading `speed` claim is an inconclusive comparison with the baseline, so it follows the clients that work.
	const clientAnswerText = `${clientText ? `: ${clientText}` : ''}.${leadingClaimId === 'speed' ? ` ${headline}` : ''}`;
	const answerText = leadingClaimId === 'baseline' ? `. ${headline}` : clientAnswerText;
	const passText = statusColor === 'warning' ? ` with warnings. ${problemText}` : answerText;
	return {
		statusColor,
		headline: `The check ${pass ? `passed${passText}` : `failed${countText}. ${problemText}`}`,
		details: [],
	};
}

const verifiedLineName = 'verified';

/** The criteria that the user set, which keep their own lines when they pass. */
const userClaimIds: ClaimId[] = ['slo', 'requirement', 'baseline', 'distribution'];

/**
 * Merges the lines of the claims that passed into one. The line of another claim is omitted if the banner, a finding or
 * the PASS sentence states it.
 */
function condenseClaimLines(result: Result, {pass, lines}: Gate): GateLine[] {
	const {headline} = computeResultVerdict(result);
	const passedNames = new Set<string>();
	const remainingLines = lines.filter(({name, status, text}) => {
		const claim = result.claims.find(claim => getClaimLineName(claim) === name && claim.detail === text);
		if (!claim || (status === 'pass' && userClaimIds.includes(claim.id))) return true;
		if (status === 'pass') passedNames.add(getClaimLineName({...claim, subject: null}));
		const isStated = pass || text === headline || result.findings.some(finding => startsWithSentence(finding, text));
		return status !== 'pass' && status !== 'info' && !isStated;
	});
	const passedLine: GateLine = {
		name: verifiedLineName,
		status: 'pass',
		text: [...passedNames].join(', '),
		reason: null,
	};
	return passedNames.size > 0 ? [...remainingLines, passedLine] : remainingLines;
}

const maxBannerRows = 3;

/** Merges the passed checks listed in `names` into a single line. */
function collapsePassedLines(lines: GateLine[], {names, sharedName, formatSharedText}: BriefGateLines): GateLine[] {
	const passedLines = lines.filter(({status, name}) => status === 'pass' && names.includes(name));
	if (passedLines.length < 2) return lines;
	const text = formatSharedText(passedLines.map(({name}) => name));
	return lines.flatMap(line => {
		if (line === passedLines[0]) return {...line, name: sharedName, text};
		return passedLines.includes(line) ? [] : line;
	});
}

/**
 * Returns ever shorter lists of `lines`, which omit lines that passed or only describe the model. The clients that work
 * are omitted together, because a partial list would suggest that the others do not.
 */
function listReducedLines({compatibility}: Result, lines: GateLine[]): GateLine[][] {
	const clientNames = compatibility.map(getAgentDisplayName);
	const passedLines = lines.filter(({status}) => status === 'pass');
	const optionalGroups = [
		...passedLines.filter(({name}) => !clientNames.includes(name)).map(line => [line]),
		lines.filter(({status, name}) => status === 'info' && name === 'window'),
		passedLines.filter(({name}) => clientNames.includes(name)),
		lines.filter(({status, name}) => status === 'info' && name === 'model'),
	];
	return optionalGroups.map((_, index) => {
		const omittedLines = optionalGroups.slice(0, index + 1).flat();
		return lines.filter(line => !omittedLines.includes(line));
	});
}

/**
 * Formats a check report: banner, one line per check, agent settings, changes, findings, agent fixes and verdict. If it
 * exceeds `options.rows`, passed tool checks are merged into one line; then long lines are truncated and blank lines
 * removed; then passed checks are omitted, if that makes it fit.
 */
export function formatCheckReport({result, gate}: CheckReport, options: TextOptions): string {
	const columns = Math.min(options.columns, maxReportWidth);
	const bannerLines = formatHeadlineLines(buildBanner(result, gate), columns, maxBannerRows);
	const settingsBlocks = formatAgentSettingsBlocks(result, columns);
	const footerBlocks = formatCheckFooterBlocks(result, gate, columns);
	const {baselineLines, otherLines: allLines} = partitionBaselineLines(condenseClaimLines(result, gate));
	const formatWithGateLines = (lines: GateLine[], isUntruncated: boolean, shownBaselineLines = baselineLines) =>
		joinBlocks([
			[...bannerLines, ...formatGateLines(lines, columns, isUntruncated)],
			...settingsBlocks,
			formatGateLines(shownBaselineLines, columns, isUntruncated),
			...footerBlocks,
		]);
	const removeBlankLines = (text: string) => text.replaceAll('\n\n', '\n');
	const collapsedLines = briefGroups.reduce(collapsePassedLines, allLines);
	const collapsedText = formatWithGateLines(collapsedLines, true);
	const shortLines = collapsedLines.filter(({name}) => name !== verifiedLineName);
	const truncatedText = formatWithGateLines(shortLines, false);
	const reducedLineLists = listReducedLines(result, shortLines);
	const layoutCandidates = [
		formatWithGateLines(allLines, true),
		collapsedText,
		truncatedText,
		removeBlankLines(truncatedText),
		...reducedLineLists.map(lines => formatWithGateLines(lines, false)),
		...[baselineLines, collapseBaselineLines(baselineLines)].map(lines =>
			removeBlankLines(formatWithGateLines(reducedLineLists.at(-1) ?? shortLines, false, lines)),
		),
	];
	return applyColorMode(layoutCandidates.find(text => fitsRows(text, options.rows)) ?? collapsedText, options.color);
}
