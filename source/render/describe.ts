import {formatClockTime, formatCount, formatDateTime, formatPlural, formatTokens} from '../base/format.ts';
import {sanitizeTerminalText} from '../base/text.ts';
import type {BaseResult} from '../schema/base-result.ts';
import type {Finding} from '../schema/finding.ts';
import {joinWithDots} from './symbols.ts';
import {wrapText} from './terminal/lines.ts';
import {highlightSymbols, style} from './terminal/style.ts';

export const formatEngineName = ({server}: BaseResult): string =>
	sanitizeTerminalText(`${server.engine_name} ${server.version ?? ''}`).trim();

export const formatReportTitle = ({label, server, scenario}: BaseResult): string =>
	`turnscope: ${label || server.model || scenario.name}`;

/** One-line description of the model and the server. */
export function formatServerLine(result: BaseResult): string {
	const {server} = result;
	return sanitizeTerminalText(
		joinWithDots([
			result.simulated && 'SIMULATED',
			server.model,
			formatEngineName(result),
			result.hardware.gpu,
			server.url,
			server.window !== null && `${formatTokens(server.window)} context`,
			server.pool_tokens !== null && `${formatTokens(server.pool_tokens)}-token KV cache`,
			server.slots !== null && formatPlural(server.slots, 'slot'),
		]),
	);
}

/** One-line description of the run and its final status. */
export const formatRunLine = (result: BaseResult): string =>
	sanitizeTerminalText(
		joinWithDots([
			result.scenario.name,
			result.label !== result.server.model && result.label,
			...Object.entries(result.dimensions).map(([key, value]) => `${key}=${value}`),
			formatDateTime(result.generated),
			result.duration_s !== null && `took ${formatClockTime(result.duration_s)}`,
			result.status !== 'complete' && `${result.status}${result.status_reason ? `: ${result.status_reason}` : ''}`,
		]),
	);

/** Position of a run within `run --repeat`; `number` is 1-based. */
export type RepeatPosition = {number: number; total: number};

export const formatRepeatPosition = ({number, total}: RepeatPosition): string =>
	`Run ${formatCount(number)} of ${formatCount(total)}`;

const severitySymbols = {error: '✘', warning: '⚠'};

/** Formats a finding in colour, with `advice` below `message`. */
export function formatFindingLines(
	{severity, message, advice}: Finding,
	columns: number,
	{showSymbol = true} = {},
): string[] {
	const symbol = severity === 'info' ? style.blue('i') : highlightSymbols(severitySymbols[severity]);
	return [
		...wrapText(sanitizeTerminalText(message), columns - 2).map(
			(line, index) => `${index === 0 && showSymbol ? symbol : ' '} ${line}`,
		),
		...wrapText(sanitizeTerminalText(advice), columns - 4).map(
			(line, index) => `  ${index === 0 ? style.blue('→') : ' '} ${line}`,
		),
	];
}
