import {sanitizeTerminalText} from '../base/text.ts';
import {wrapAndTruncate} from '../render/terminal/lines.ts';
import {statusColorStyles, statusColorSymbols, style} from '../render/terminal/style.ts';
import type {SectionSummary} from '../render/view-model.ts';

/** Formats the headline in bold, with its status colour and symbol, on at most `height` lines. */
export function formatHeadlineLines(
	{statusColor, headline}: SectionSummary,
	width: number,
	height = Number.POSITIVE_INFINITY,
): string[] {
	if (!statusColor) return wrapAndTruncate(sanitizeTerminalText(headline), width, height).map(style.bold);
	return wrapAndTruncate(sanitizeTerminalText(headline), width - 2, height).map((line, index) =>
		style.bold(statusColorStyles[statusColor](`${index === 0 ? statusColorSymbols[statusColor] : ' '} ${line}`)),
	);
}

/**
 * Formats as many complete details as fit in `height`, then the advice. The first detail is truncated if it does not
 * fit.
 */
export function formatDetailLines(
	{statusColor, details, advice}: SectionSummary,
	width: number,
	height = Number.POSITIVE_INFINITY,
): string[] {
	const indent = statusColor ? '  ' : '';
	const availableWidth = width - indent.length;
	const wrapAdvice = (maxRows: number) =>
		wrapAndTruncate(sanitizeTerminalText(advice ?? ''), availableWidth - 2, maxRows);
	const maxDetailRows = Math.max(Math.min(1, height), height - wrapAdvice(Math.floor(height / 2)).length);
	const lines: string[] = [];
	for (const detail of details) {
		const wrappedDetail = wrapAndTruncate(sanitizeTerminalText(detail), availableWidth, maxDetailRows);
		if (lines.length + wrappedDetail.length > maxDetailRows) break;
		lines.push(...wrappedDetail);
	}
	const adviceLines = wrapAdvice(height - lines.length).map(
		(line, index) => `${index === 0 ? style.blue('→') : ' '} ${line}`,
	);
	return [...lines, ...adviceLines].map(line => indent + line);
}
