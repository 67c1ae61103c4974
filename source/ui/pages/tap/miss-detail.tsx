import {formatClockTime, formatCount, formatTokens} from '../../../base/format.ts';
import {sanitizeTerminalText} from '../../../base/text.ts';
import type {DiffExcerpt} from '../../../base/text-diff.ts';
import {joinWithDots} from '../../../render/symbols.ts';
import {getDisplayWidth, wrapText} from '../../../render/terminal/lines.ts';
import {type StyleFunction, style} from '../../../render/terminal/style.ts';
import type {Snapshot} from '../../../results/snapshot.ts';
import type {LatestMiss} from '../../../schema/tap.ts';
import {formatAgentName, formatTimeLost, formatTokensLost} from '../../../tap/report/format.ts';
import {getCauseLabel} from '../../../tap/result/miss-cost.ts';
import {isExpectedCause} from '../../../tap/result/sums.ts';
import {ScrollingText, useTextWidth} from '../../components/scrolling-text.tsx';

const labelWidth = 9;
const maxDetailWidth = 110;

type MissExcerptInfo = {excerpt: DiffExcerpt | null; noExcerptReason: string};

const noExcerptReasons = {
	inFile: "No file holds a prompt's text, so only the tap's own screen can show the difference.",
	inTap:
		'There is no text to show: the server did not render the two prompts, or the tap listens beyond loopback without --show-text.',
};

const renderLabel = (text: string) => style.gray(text.padEnd(labelWidth));

const renderField = (name: string, text: string, width: number, applyStyle: StyleFunction = String): string[] =>
	wrapText(sanitizeTerminalText(text), width - labelWidth).map(
		(line, row) => renderLabel(row === 0 ? name : '') + applyStyle(line),
	);

/** Renders the two prompts one above the other, with a pointer at the first differing character. */
function renderExcerptLines(excerpt: DiffExcerpt, width: number): string[] {
	const commonPrefix = `…${sanitizeTerminalText(excerpt.shared)}`;
	const sides = [
		{name: 'before', continuation: sanitizeTerminalText(excerpt.before), applyStyle: style.red},
		{name: 'now', continuation: sanitizeTerminalText(excerpt.after), applyStyle: style.green},
	];
	const pointer = '▲ they diverge here';
	const maxContinuationWidth = Math.max(
		pointer.length,
		...sides.map(({continuation}) => getDisplayWidth(continuation) + 1),
	);
	if (labelWidth + getDisplayWidth(commonPrefix) + maxContinuationWidth > width) {
		const separateLines = sides.flatMap(({name, continuation, applyStyle}) =>
			renderField(name, continuation || '(ends)', width, applyStyle),
		);
		return [...renderField('both', commonPrefix, width), ...separateLines];
	}
	return [
		...sides.map(
			({name, continuation, applyStyle}) =>
				renderLabel(name) + commonPrefix + (continuation ? `${applyStyle(continuation)}…` : style.gray('(ends)')),
		),
		' '.repeat(labelWidth + getDisplayWidth(commonPrefix)) + style.blue(pointer),
	];
}

function renderLocationLines(
	{where}: LatestMiss,
	{excerpt, noExcerptReason}: MissExcerptInfo,
	width: number,
): string[] {
	if (excerpt)
		return [
			...renderField('Place', where ?? 'In the prompt as the server renders it', width),
			...renderExcerptLines(excerpt, width),
		];
	if (where === null) return renderField('Place', 'No divergence point was found in the two prompts.', width);
	return [...renderField('Place', where, width), ...renderField('', noExcerptReason, width, style.gray)];
}

function renderMissDetailLines(miss: LatestMiss, excerptInfo: MissExcerptInfo, width: number): string[] {
	const turnDescription = joinWithDots([
		`${formatAgentName(miss.agent)}, conversation ${miss.conversation}, turn ${formatCount(miss.turn)}`,
		`at ${formatClockTime(miss.t_s)}`,
	]);
	const promptSizeSuffix = miss.prompt_tokens === null ? '' : ` of the prompt's ${formatTokens(miss.prompt_tokens)}`;
	const timeSuffix = miss.lost_s === null ? '' : `, which took ${formatTimeLost(miss)}`;
	const noFixMessage = isExpectedCause(miss.cause)
		? 'None is needed.'
		: "None is known. The server's log may say more.";
	return [
		...renderField('Turn', turnDescription, width),
		...renderField('Cost', `${formatTokensLost(miss)}${promptSizeSuffix} tokens were recomputed${timeSuffix}.`, width),
		'',
		...renderField('Cause', getCauseLabel(miss.cause), width, style.orange),
		...renderField('', miss.description, width, style.bold),
		'',
		...renderLocationLines(miss, excerptInfo, width),
		'',
		...renderField('Fix', miss.cure ?? noFixMessage, width),
	];
}

type MissDetailProps = {snapshot: Snapshot; selectedMissNumber: number | null; isReadOnly: boolean};

/** Details of one cache miss: cost, cause, divergence point and fix. */
export function MissDetail({snapshot: {result, live}, selectedMissNumber, isReadOnly}: MissDetailProps) {
	const width = Math.min(maxDetailWidth, useTextWidth());
	const misses = result.tap?.latest_misses ?? [];
	const miss = misses.find(({number}) => number === selectedMissNumber);
	const excerpt = live?.tap?.feed.find(({number}) => number === selectedMissNumber)?.excerpt ?? null;
	if (!miss) return null;
	return (
		<ScrollingText
			title={`Miss ${formatCount(miss.number)} of ${formatCount(misses.at(-1)?.number)}`}
			lines={renderMissDetailLines(
				miss,
				{excerpt, noExcerptReason: isReadOnly ? noExcerptReasons.inFile : noExcerptReasons.inTap},
				width,
			)}
		/>
	);
}
