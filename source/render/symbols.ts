import {formatCount, formatPercent, unknownPlaceholder} from '../base/format.ts';
import type {BaseResult} from '../schema/base-result.ts';
import type {Level, LevelStatus} from '../schema/level.ts';
import type {TableCell} from './view-model.ts';

export const statusSymbols: Record<LevelStatus, string> = {
	pending: '·',
	running: '▶',
	ok: '✔',
	partial: '⚠',
	truncated: '†',
	failed: '✘',
	skipped: '»',
	interrupted: '■',
};

export const getPassSymbol = (pass: boolean | null): string => (pass === null ? '?' : pass ? '✔' : '✘');

export const symbolFootnotes = {
	approximate: '~ approximate: from server counters that several requests shared.',
	estimated: '* estimated: the server sent no token counts.',
	timing: '≈ estimated from timing: the server reports no cached tokens.',
	truncated: '† truncated by the server, so these are metrics of shorter prompts.',
	skipped: '» skipped.',
	interrupted: '■ stopped before its end.',
};

export const getStatusFootnotes = (levels: readonly {status: LevelStatus}[]): string[] =>
	(['truncated', 'skipped', 'interrupted'] as const)
		.filter(status => levels.some(level => level.status === status))
		.map(status => symbolFootnotes[status]);

export const markIfEstimated = (text: string, isEstimate: boolean): string =>
	isEstimate && text !== unknownPlaceholder ? `${text}*` : text;

export function formatHitRate(rate: number | null, isApproximate: boolean, estimate: number | null = null): string {
	if (rate !== null) return `${isApproximate ? '~' : ''}${formatPercent(rate)}`;
	return estimate === null ? unknownPlaceholder : `≈${formatPercent(estimate)}`;
}

/** Returns the empty string for 0 or null, so that a failure column without failures is omitted. */
export const formatNonZeroCount = (amount: number | null): string => (amount ? formatCount(amount) : '');

export const createFailureCountCell = (amount: number | null): TableCell => ({
	text: formatNonZeroCount(amount),
	statusColor: amount ? 'bad' : null,
});

export const toPercentage = (fraction: number | null): number | null => (fraction === null ? null : fraction * 100);

export const formatGibibytes = (mebibytes: number | null): string =>
	mebibytes === null ? unknownPlaceholder : (mebibytes / 1024).toFixed(1);

export const appendUnit = (text: string, unit: string): string =>
	text === unknownPlaceholder ? text : `${text}${unit}`;

export const joinWithDots = (parts: (string | false | null | undefined)[]): string => parts.filter(Boolean).join(' · ');

/**
 * Status symbol of `level`. An `ok` level with a warning or error finding gets ⚠ instead of ✔, even if every request
 * succeeded.
 */
export function getLevelSymbol(
	{findings}: BaseResult,
	level: Pick<Level, 'step' | 'index' | 'name' | 'status'>,
): string {
	if (level.status !== 'ok') return statusSymbols[level.status];
	const hasWarning = findings.some(
		finding => finding.severity !== 'info' && finding.step === level.step && finding.level === level.name,
	);
	return hasWarning ? '⚠' : statusSymbols.ok;
}
