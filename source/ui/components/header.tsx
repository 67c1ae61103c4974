import {Box, Text} from 'ink';
import {formatClockTime} from '../../base/format.ts';
import {computeSum} from '../../base/statistics.ts';
import {sanitizeTerminalText} from '../../base/text.ts';
import {formatEngineName, formatRepeatPosition, type RepeatPosition} from '../../render/describe.ts';
import {joinWithDots} from '../../render/symbols.ts';
import {renderHorizontalBar} from '../../render/terminal/bars.ts';
import {findFirstFitting, getDisplayWidth, truncateToWidth} from '../../render/terminal/lines.ts';
import {style} from '../../render/terminal/style.ts';
import type {Section} from '../../render/view-model.ts';
import type {Snapshot} from '../../results/snapshot.ts';
import {isProbe} from '../../schema/run-log.ts';
import type {NavigationBounds} from '../hooks/use-view.ts';

type HeaderProps = {
	snapshot: Snapshot;
	page: Section;
	bounds: NavigationBounds;
	repeat: RepeatPosition | undefined;
	frozen: boolean;
	tick: number;
	width: number;
};

const spinnerFrames = '◐◓◑◒';
const progressBarWidth = 16;
/** Below this width only one of the badge and the program name fits, and the badge takes precedence. */
const minWidthForName = 60;
/** The time text is shortened before the model name is truncated below this width. */
const minModelWidth = 12;

/** Text variants, longest first, for the time and progress of a live run, or the status and date of a saved run. */
function formatStatusVariants({result, live}: Snapshot, frozen: boolean, tick: number): string[] {
	if (!live) {
		const status = result.status === 'complete' ? '' : style.amber(result.status);
		return [joinWithDots([status, style.gray(sanitizeTerminalText(result.generated.slice(0, 10)))]), status];
	}
	const activityIndicator = frozen
		? style.inverse(' FROZEN ')
		: style.blue(spinnerFrames[tick % spinnerFrames.length] ?? '');
	const elapsed = `${activityIndicator} ${formatClockTime(live.elapsed_s)}`;
	// The number of remaining probes in a search is unknown, so no progress is shown.
	if (live.level && isProbe(live.level)) return [elapsed];
	const timeText = joinWithDots([elapsed, live.remaining_s !== null && `~${formatClockTime(live.remaining_s)} left`]);
	if (live.planned.requests === 0 && live.remaining_s === null) return [timeText, elapsed];
	const completedCount = computeSum(result.levels.map(level => level.requests_ok + level.requests_failed)) ?? 0;
	const progress =
		live.remaining_s === null
			? completedCount / live.planned.requests
			: live.elapsed_s / (live.elapsed_s + live.remaining_s || 1);
	return [`${renderHorizontalBar(progress, progressBarWidth, style.blue)}  ${timeText}`, timeText, elapsed];
}

/** Shows the model and server on the left, and the page, repeat and time on the right. */
export function Header({snapshot, page, bounds, repeat, frozen, tick, width}: HeaderProps) {
	const {result, live} = snapshot;
	const badge = result.simulated ? `${style.amber(style.inverse(' SIMULATED '))} ` : '';
	const name = width >= minWidthForName || !badge ? `${style.bold(style.blue('turnscope'))} ` : '';
	const shouldShowPagination = bounds.pageCount > 1 && (!live || bounds.page !== bounds.defaultPage);
	const pagination = shouldShowPagination && `← ${page.kind} ${bounds.page + 1}/${bounds.pageCount} →`;
	const model = page.model || sanitizeTerminalText(result.server.model);
	const details = [formatEngineName(result), sanitizeTerminalText(result.hardware.gpu ?? ''), page.label].filter(
		text => text && text.toLowerCase() !== model.toLowerCase(),
	);

	const availableWidth = width - getDisplayWidth(name + badge);
	const statusVariants = formatStatusVariants(snapshot, frozen, tick);
	const rightVariants = [
		...statusVariants.map(text => joinWithDots([pagination, repeat && formatRepeatPosition(repeat), text])),
		statusVariants.at(-1) ?? '',
	];
	const rightText =
		findFirstFitting(
			rightVariants.slice(0, 1),
			availableWidth - getDisplayWidth(joinWithDots([model, ...details])) - 2,
		) ||
		findFirstFitting(rightVariants.slice(1), availableWidth - Math.min(getDisplayWidth(model), minModelWidth) - 2) ||
		findFirstFitting(rightVariants, availableWidth);
	const leftWidth = availableWidth - getDisplayWidth(rightText) - 2;
	const leftVariants = details.map(
		(_, droppedCount) =>
			`${style.bold(model)}${style.gray(` · ${joinWithDots(details.slice(0, details.length - droppedCount))}`)}`,
	);
	const leftText =
		findFirstFitting(model ? leftVariants : [], leftWidth) || style.bold(truncateToWidth(model, leftWidth));
	return (
		<Box flexShrink={0} height={1} marginLeft={1} width={width} justifyContent="space-between">
			<Text wrap="truncate">{name + badge + leftText}</Text>
			<Text wrap="truncate">{rightText}</Text>
		</Box>
	);
}
