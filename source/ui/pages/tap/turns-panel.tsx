import {memo} from 'react';
import {formatCount, formatPlural} from '../../../base/format.ts';
import {joinWithDots} from '../../../render/symbols.ts';
import {formatAxisLabel} from '../../../render/terminal/axis.ts';
import {type Bar, type BarScale, computeBarScale, renderVerticalBars} from '../../../render/terminal/bars.ts';
import {findFirstFitting} from '../../../render/terminal/lines.ts';
import {style} from '../../../render/terminal/style.ts';
import type {Snapshot} from '../../../results/snapshot.ts';
import type {RequestRecord} from '../../../schema/request.ts';
import {isFailed} from '../../../schema/run-log.ts';
import type {Tap} from '../../../schema/tap.ts';
import type {TurnMetric} from '../../../tap/report/charts.ts';
import {isExpectedCause} from '../../../tap/result/sums.ts';
import {renderKvCacheGauge, renderQueueLine} from '../../components/gauges.ts';
import {renderGpuLines} from '../../components/gpu-gauges.ts';
import {EmptyReason, Lines, Panel, usePanelSize} from '../../components/panel.tsx';
import type {Size} from '../../hooks/use-body.ts';

const turnMarkers = {
	miss: {glyph: '▲', applyStyle: style.orange, name: 'miss'},
	expected: {glyph: '△', applyStyle: style.purple, name: 'compaction'},
	failed: {glyph: '✘', applyStyle: style.red, name: 'failed'},
};
const metricStyles = {ttft: style.blue, decode: style.teal, hits: style.green, concurrency: style.gray};

/** A narrower panel has no axis, and shows its headline inside instead of on the border. */
const minWidthForAxis = 30;
const axisWidth = 7;
/** Server gauges are shown only if at least this many lines remain for the bars. */
const minBarHeight = 5;

function getTurnMarker(request: RequestRecord) {
	const {miss} = request;
	if (isFailed(request)) return turnMarkers.failed;
	if (!miss) return null;
	return isExpectedCause(miss.cause) ? turnMarkers.expected : turnMarkers.miss;
}

/** Each axis label is the value at the top edge of its row. */
function prependAxis(lines: string[], {bottom, top}: BarScale, unit: string): string[] {
	const rows = lines.length - 1;
	return lines.map((line, row) => {
		if (row === rows)
			return style.gray(`${bottom > 0 ? formatAxisLabel(bottom, unit) : 0}┘`.padStart(axisWidth)) + line;
		const isLabeled = row === 0 || (bottom === 0 && rows >= 4 && row === rows / 2);
		const label = isLabeled ? formatAxisLabel((top * (rows - row)) / rows, unit) + (row === 0 ? '┐' : '┤') : '│';
		return style.gray(label.padStart(axisWidth)) + line;
	});
}

type TurnBarsProps = {metric: TurnMetric; requests: RequestRecord[]};

/** Renders one bar per recent turn, across all conversations. Bars are two cells wide while they fit. */
function drawTurns({metric, requests}: TurnBarsProps, {width, height}: Size) {
	const hasAxis = width >= minWidthForAxis;
	const plotWidth = width - (hasAxis ? axisWidth : 0);
	const visibleRequests = (
		metric.omitMissingValues ? requests.filter(request => metric.getValue(request) !== null) : requests
	).slice(-plotWidth);
	const bars: Bar[] = visibleRequests.map(request => ({
		value: metric.getValue(request),
		marker: getTurnMarker(request),
	}));
	if (bars.every(bar => bar.value === null)) return null;
	const scale = computeBarScale(bars, metric.unit);
	const cellsPerBar = hasAxis && 2 * bars.length <= plotWidth ? 2 : 1;
	const lines = renderVerticalBars(bars, {scale, rows: height - 1, cellsPerBar, applyStyle: metricStyles[metric.id]});
	if (!hasAxis)
		return {
			lines,
			legend: [style.gray(`${scale.bottom > 0 ? 'log,' : '0'} to ${formatAxisLabel(scale.top, metric.unit)}`)],
		};
	const markerLegend = Object.values(turnMarkers)
		.filter(marker => bars.some(bar => bar.marker === marker))
		.map(({glyph, applyStyle, name}) => `${applyStyle(glyph)} ${name}`);
	return {
		lines: prependAxis(lines, scale, metric.unit),
		legend: [
			...(scale.bottom > 0 ? [style.gray('log scale')] : []),
			style.gray(`last ${formatPlural(bars.length, metric.omitMissingValues ? 'timed turn' : 'turn')}`),
			...markerLegend,
		],
	};
}

/**
 * `headlines` and `gauges` are newline-joined strings rather than arrays, so that `memo` re-renders only when their
 * content changes.
 */
const BarsPanel = memo(function BarsPanel({
	headlines,
	gauges,
	...props
}: TurnBarsProps & {headlines: string; gauges: string}) {
	const {width, height} = usePanelSize();
	const headlineVariants = headlines.split('\n');
	const isNarrow = width < minWidthForAxis;
	const headerLines = (isNarrow ? findFirstFitting(headlineVariants, width) : gauges).split('\n').filter(Boolean);
	const size = {width, height: height - headerLines.length};
	const renderedBars = drawTurns(props, size);
	return (
		<Panel title={props.metric.title} headlines={isNarrow ? [] : headlineVariants} legend={renderedBars?.legend}>
			<Lines lines={headerLines} />
			{renderedBars ? <Lines lines={renderedBars.lines} /> : <EmptyReason text={props.metric.emptyReason} {...size} />}
		</Panel>
	);
});

/** In-flight requests are known only to the tap's own process; otherwise the peak concurrency is shown. */
function formatConcurrencyHeadlines({result, live}: Snapshot): string[] {
	if (!live?.tap || live.tap.running.length === 0) {
		const peakConcurrency = result.requests.reduce((peak, request) => Math.max(peak, request.concurrency ?? 0), 0);
		return peakConcurrency > 0
			? [`up to ${formatCount(peakConcurrency)} at once`, `up to ${formatCount(peakConcurrency)}`]
			: [];
	}
	const {running} = live.tap;
	const awaitingFirstTokenCount = running.filter(request => !request.isResponding).length;
	const inFlight = `${formatCount(running.length)} in flight`;
	return [
		joinWithDots([
			inFlight,
			awaitingFirstTokenCount > 0 && `${formatCount(awaitingFirstTokenCount)} before the first token`,
		]),
		inFlight,
	];
}

function renderServerGauges(snapshot: Snapshot, {width, height}: Size): string[] {
	const {live, result} = snapshot;
	const serverGaugeLines =
		live && result.telemetry.server.length > 0
			? [renderKvCacheGauge(snapshot, width), renderQueueLine(snapshot, width)]
			: [];
	const gpus = live && result.telemetry.gpu.length > 0 ? renderGpuLines(snapshot, width, 3) : [];
	return [...serverGaugeLines, ...gpus].slice(0, Math.max(0, height - minBarHeight));
}

/** One of the four chart panels, computed from the tap's recorded turns. It needs no server metrics. */
export function TurnsPanel({metric, snapshot, tap}: {metric: TurnMetric; snapshot: Snapshot; tap: Tap}) {
	const size = usePanelSize();
	const isConcurrency = metric.id === 'concurrency';
	const aggregate = metric.getAggregate(tap);
	const headlines = aggregate ? [`${aggregate.label} ${aggregate.text}`, aggregate.text] : [];
	return (
		<BarsPanel
			metric={metric}
			requests={snapshot.result.requests}
			headlines={(isConcurrency ? formatConcurrencyHeadlines(snapshot) : headlines).join('\n')}
			gauges={isConcurrency ? renderServerGauges(snapshot, size).join('\n') : ''}
		/>
	);
}
