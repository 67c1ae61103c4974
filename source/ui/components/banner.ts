import {sanitizeTerminalText} from '../../base/text.ts';
import {formatFindingLines} from '../../render/describe.ts';
import {wrapAndTruncate} from '../../render/terminal/lines.ts';
import {highlightSymbols, style} from '../../render/terminal/style.ts';
import type {Section, SectionSummary} from '../../render/view-model.ts';
import {formatPlanLine} from '../../report/progress.ts';
import {formatDetailLines, formatHeadlineLines} from '../../report/section-summary.ts';
import {buildResultSummary, mergeFindings, prependGateOutcome} from '../../report/verdict.ts';
import type {Finding} from '../../schema/finding.ts';
import {sortBySeverity} from '../../schema/rule.ts';
import type {DisplaySnapshot} from '../hooks/use-snapshot.ts';

/**
 * Renders as many complete findings as fit in `height`, truncating the first if necessary. The symbol option applies
 * only to the first finding.
 */
function fitFindingLines(
	[firstFinding, ...otherFindings]: Finding[],
	width: number,
	height: number,
	{showSymbol = true} = {},
): string[] {
	if (!firstFinding || height <= 0) return [];
	const lines = formatFindingLines(firstFinding, width, {showSymbol});
	if (lines.length > height) {
		const adviceRows = firstFinding.advice ? Math.floor(height / 2) : 0;
		const advice = wrapAndTruncate(sanitizeTerminalText(firstFinding.advice), width - 4, adviceRows);
		const message = wrapAndTruncate(sanitizeTerminalText(firstFinding.message), width - 2, height - advice.length).join(
			' ',
		);
		return formatFindingLines({...firstFinding, message, advice: advice.join(' ')}, width, {showSymbol}).slice(
			0,
			height,
		);
	}
	for (const finding of otherFindings) {
		const additionalLines = formatFindingLines(finding, width);
		if (lines.length + additionalLines.length > height) break;
		lines.push(...additionalLines);
	}
	return lines;
}

/**
 * A page shows its own summary unless the result has a failure or a warning, which then leads. A finished result adds its
 * unknown claims, which remove the page's ✔.
 */
function getBannerSummary({result, live}: DisplaySnapshot, {summary}: Section): SectionSummary | undefined {
	if (result.mode !== 'run' && (summary || live)) return summary;
	const claims = live ? result.claims.filter(({status}) => status === 'fail' || status === 'warning') : result.claims;
	if (claims.length === 0) return summary;
	const verdict = buildResultSummary({...result, claims});
	if (!summary) return verdict;
	if (verdict.statusColor === 'good') return summary;
	const pageSentences = [summary.headline, ...summary.details];
	const verdictSentences = [verdict.headline, ...verdict.details];
	const [headline = '', ...details] = new Set(
		verdict.statusColor
			? [verdict.headline, ...pageSentences, ...verdict.details]
			: [...pageSentences, ...verdictSentences],
	);
	return {...summary, ...verdict, headline, details};
}

/** Returns the summary and the findings that it does not report, by severity and then those of the page's step first. */
function getBannerContent(snapshot: DisplaySnapshot, page: Section) {
	const summary = getBannerSummary(snapshot, page);
	const rankCurrentStep = (finding: Finding) => Number(finding.step === page.step);
	const findings = snapshot.result.findings
		.filter(({code}) => !summary?.coveredFindingCodes?.includes(code))
		.sort((a, b) => rankCurrentStep(b) - rankCurrentStep(a));
	if (!summary) return {summary, findings: sortBySeverity(findings)};
	const merged = mergeFindings(summary, findings);
	return {...merged, summary: prependGateOutcome(merged.summary, snapshot.result)};
}

/** Maximum rows that a warning's message and advice may take from the summary's details. */
const maxWarningRows = 4;

/**
 * Rows reserved for the headline, cause and advice of a summary that has advice; otherwise the warning's advice would
 * appear to belong to the summary.
 */
const summaryWithAdviceRows = 3;

/**
 * Renders the banner in at most `height` lines: the page summary and findings or, before there are any, the request
 * plan. If `page` is null, renders only the notice of how a tailed run ended.
 */
export function renderBannerLines(
	snapshot: DisplaySnapshot,
	page: Section | null,
	width: number,
	height: number,
): string[] {
	const {result, live, notice} = snapshot;
	if (height <= 0) return [];
	if (notice) {
		const lines = wrapAndTruncate(sanitizeTerminalText(notice), width, Math.min(2, height)).map(highlightSymbols);
		return [...lines, ...renderBannerLines({result, live}, page, width, height - lines.length)];
	}
	if (!page) return [];
	const {summary, findings} = getBannerContent(snapshot, page);
	if (!summary && findings.length === 0 && live?.planned.requests)
		return wrapAndTruncate(
			sanitizeTerminalText(`${formatPlanLine(live.planned)} ${result.notes ?? ''}`),
			width,
			Math.min(2, height),
		).map(style.gray);
	if (!summary) return fitFindingLines(findings, width, height);

	const warning = findings.find(({severity}) => severity !== 'info');
	const availableRows = summary.advice ? Math.max(1, height - summaryWithAdviceRows) : height;
	const reservedRows = warning ? Math.min(maxWarningRows, availableRows, formatFindingLines(warning, width).length) : 0;
	const headline = formatHeadlineLines(summary, width, Math.max(Math.min(2, height), height - reservedRows));
	// No finding reports that a run ended early, so one row is always reserved for that detail.
	const minDetailRows = !live && result.status_reason && height > headline.length ? 1 : 0;
	const details = formatDetailLines(summary, width, Math.max(minDetailRows, height - headline.length - reservedRows));
	// A finding directly below a warning headline for the same step omits its own symbol.
	const continuesHeadline =
		details.length === 0 &&
		summary.statusColor === 'warning' &&
		warning?.severity === 'warning' &&
		warning.step === page.step;
	const rowsLeft = height - headline.length - details.length;
	return [...headline, ...details, ...fitFindingLines(findings, width, rowsLeft, {showSymbol: !continuesHeadline})];
}
