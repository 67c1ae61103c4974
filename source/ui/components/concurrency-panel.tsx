import {formatCount, formatDuration, formatNumber, formatPlural, formatTokens} from '../../base/format.ts';
import {sanitizeTerminalText} from '../../base/text.ts';
import {joinWithDots} from '../../render/symbols.ts';
import {truncateToWidth} from '../../render/terminal/lines.ts';
import {style} from '../../render/terminal/style.ts';
import {renderTableLines} from '../../render/terminal/table-text.ts';
import {buildTable, type Chart, hasPoints, type Section} from '../../render/view-model.ts';
import type {Result} from '../../results/schema.ts';
import type {Snapshot} from '../../results/snapshot.ts';
import {countAgentsThatFit} from '../../steps/loop/capacity/fit.ts';
import {formatAgentsFit} from '../../steps/loop/capacity/page.ts';
import type {Loop, LoopLevel} from '../../steps/loop/schema.ts';
import type {PageProps} from '../hooks/use-page.ts';
import {renderAgentLanes, renderAgentStates} from './agents.ts';
import {renderPlot} from './chart-panel.tsx';
import {renderKvCacheGauge, renderLabeledLine, renderQueueLine} from './gauges.ts';
import {renderGpuLines} from './gpu-gauges.ts';
import {EmptyPanel, Gap, Lines, Panel, usePanelSize} from './panel.tsx';

const title = 'Concurrency';
const minLaneWidth = 50;
const minChartHeight = 6;
/** From this height, a blank line follows the gauges. */
const minHeightForGap = 12;
/**
 * Lines always reserved for the aggregated GPU gauges. Per-GPU lines are allocated only after `agentsBeforeGpus` agent
 * lines.
 */
const minGpuLines = 3;
const agentsBeforeGpus = 8;
/** Maximum lines used by the other gauges, the gap and the lane legend, plus one spare. */
const nonGpuLines = 6;
/** Rows for the KV cache gauge, the capacity line, the queue line and two agent lines. */
const minHeightForCapacityLine = 5;

/** The typical context length of a client's session. The turns of a check are far shorter. */
const sessionContextTokens = 64_000;

/** Returns the predicted agent count and the context length at which it holds. */
function predictCapacity({capacity, scenario, server}: Result): {agents: number | null; contextTokens: number | null} {
	if (scenario.name !== 'quick' || capacity.context_tokens === null)
		return {agents: capacity.predicted_agents, contextTokens: capacity.context_tokens};
	const contextTokens = Math.max(capacity.context_tokens, Math.min(sessionContextTokens, server.window ?? Infinity));
	return {agents: countAgentsThatFit(server.pool_tokens, contextTokens, 0, server.slots), contextTokens};
}

function formatCapacityHeadlines(result: Result): string[] {
	const {measured_agents, context_tokens, refuted_agents} = result.capacity;
	const isMeasured = measured_agents !== null;
	const {agents, contextTokens} = isMeasured
		? {agents: measured_agents, contextTokens: context_tokens}
		: predictCapacity(result);
	// If the loop refuted the capacity search, the prediction from the same KV cache size is equally unreliable.
	if (agents === null || refuted_agents !== null) return [];
	const contextText = `at ${formatTokens(contextTokens)}`;
	const prefix = isMeasured ? '' : 'est. ';
	return [
		`${formatAgentsFit(agents)} ${contextText} tokens, ${isMeasured ? 'measured' : 'predicted'}`,
		`${prefix}${formatAgentsFit(agents)} ${contextText}`,
		`${prefix}${formatCount(agents)} fit ${contextText}`,
	];
}

function renderCapacityLines({result, live}: Snapshot, width: number): string[] {
	if (!live || live.agents_fit_now === null) return [];
	const {agents, contextTokens} = predictCapacity(result);
	const formatPrediction = (unit: string) =>
		agents !== null && `${formatCount(agents)} at ${formatTokens(contextTokens)} ${unit}`;
	const textVariants = [
		joinWithDots([`${formatPlural(live.agents_fit_now, 'agent')} at this context`, formatPrediction('tokens')]),
		joinWithDots([`${formatPlural(live.agents_fit_now, 'agent')} now`, formatPrediction('tokens')]),
		joinWithDots([`${formatCount(live.agents_fit_now)} now`, formatPrediction('tok')]),
	];
	return [renderLabeledLine('fit', textVariants, width)];
}

/** Charts the server's running and waiting requests over the entire run. */
const buildQueueChart = ({telemetry}: Result): Chart => ({
	title: '',
	unit: 'requests',
	xLabel: 'time',
	series: (['running', 'waiting'] as const).map(name => ({
		name,
		points: telemetry.server.map(sample => ({x: sample.t_s, y: sample[name]})),
	})),
});

/** Renders one lane per agent if they fit, otherwise the agent states. Between levels, shows the run's phase. */
function renderActivityLines(snapshot: Snapshot, width: number, height: number): string[] {
	const {level, agents = [], phase} = snapshot.live ?? {};
	if (!level) return [style.gray(truncateToWidth(sanitizeTerminalText(phase ?? 'between levels'), width))];
	// A tailed journal has no live agent states, only completed requests.
	const laneCount = agents.length || (level.requests_ok > 0 ? level.concurrency : 0);
	if (laneCount > 0 && laneCount < height && width >= minLaneWidth) return renderAgentLanes(snapshot, level, width);
	return agents.length > 0 ? renderAgentStates(agents, width, height) : [];
}

function RunningPanel({snapshot}: {snapshot: Snapshot}) {
	const {width, height} = usePanelSize();
	const agentRows = Math.min(snapshot.live?.agents.length ?? 0, agentsBeforeGpus);
	const gpus = renderGpuLines(snapshot, width, Math.max(minGpuLines, height - nonGpuLines - agentRows));
	const capacityLines = height - gpus.length >= minHeightForCapacityLine ? renderCapacityLines(snapshot, width) : [];
	const gauges = [
		renderKvCacheGauge(snapshot, width),
		...capacityLines,
		renderQueueLine(snapshot, width),
		...gpus,
	].slice(0, height - 1);
	const hasGap = height >= minHeightForGap;
	const rowsBelowGauges = height - gauges.length - (hasGap ? 1 : 0);
	const activity = renderActivityLines(snapshot, width, Math.max(1, rowsBelowGauges));
	const chartHeight = rowsBelowGauges - activity.length - 1;
	const chart = chartHeight >= minChartHeight ? buildQueueChart(snapshot.result) : null;
	const queuePlot =
		chart && hasPoints(chart) ? renderPlot({chart, emptyMessage: ''}, {width, height: chartHeight}) : null;
	return (
		<Panel
			title={title}
			headlines={formatCapacityHeadlines(snapshot.result)}
			legend={queuePlot?.legend.map(legendEntry => `${legendEntry} requests`)}
		>
			<Lines lines={gauges} />
			{hasGap && <Gap />}
			<Lines lines={activity} />
			{queuePlot && <Gap />}
			{queuePlot?.body}
		</Panel>
	);
}

function FinishedPanel({snapshot, loop}: {snapshot: Snapshot; loop: Loop}) {
	const {width, height} = usePanelSize();
	const {result} = snapshot;
	const findLevelSummary = (level: LoopLevel | undefined) =>
		result.levels.find(({step, index}) => step === loop.step && index === level?.index);
	const formatCountIfPresent = (value: number | null | undefined) =>
		typeof value === 'number' ? formatCount(value) : '';
	const table = buildTable('', loop.levels, [
		['agents', level => level.name],
		['time/turn', level => (level.turn_mean_s ? formatDuration(level.turn_mean_s) : '')],
		['turns/min', level => formatNumber(level.turns_per_minute), 1],
		['peak queue', level => formatCountIfPresent(findLevelSummary(level)?.peak_waiting), 2],
		['preempted', level => formatCountIfPresent(findLevelSummary(level)?.preemptions), 3],
	]);
	const {heading, rows} = renderTableLines(table, width);

	const hasGap = height >= minHeightForGap;
	const rowsBelowKvGauge = height - (hasGap ? 2 : 1);
	const availableGpuRows = rowsBelowKvGauge - rows.length - 1;
	const gpus = availableGpuRows > 0 ? renderGpuLines(snapshot, width, availableGpuRows) : [];
	const levels = [heading, ...rows.flat().slice(-Math.max(1, rowsBelowKvGauge - gpus.length - 1))];

	const lastWarmLevel = findLevelSummary(loop.levels.findLast(level => level.mode === 'warm'));
	// In addition to one line per agent, the lanes need a gap, a caption and a legend.
	const availableLaneRows = rowsBelowKvGauge - gpus.length - levels.length - 3;
	const lanes =
		lastWarmLevel?.requests_ok && result.requests.length > 0 && lastWarmLevel.concurrency <= availableLaneRows
			? [
					style.gray(truncateToWidth(`agents of ${sanitizeTerminalText(lastWarmLevel.name)}`, width)),
					...renderAgentLanes({result, live: null}, lastWarmLevel, width),
				]
			: [];
	return (
		<Panel title={title} headlines={formatCapacityHeadlines(result)}>
			<Lines lines={[renderKvCacheGauge(snapshot, width), ...gpus]} />
			{hasGap && <Gap />}
			<Lines lines={levels} />
			{lanes.length > 0 && <Gap />}
			<Lines lines={lanes} />
		</Panel>
	);
}

/** A file can contain the same step for several configurations, distinguished by label. */
const findPageLoop = ({loops}: Result, page: Section): Loop | undefined =>
	loops.find(({step, label}) => step === page.step && sanitizeTerminalText(label) === page.label);

/** Shows server utilization: KV cache, queue, GPUs and agent states. */
export function ConcurrencyPanel({snapshot, page}: PageProps) {
	if (page.active && snapshot.result.server.url !== '') return <RunningPanel snapshot={snapshot} />;
	const loop = findPageLoop(snapshot.result, page);
	if (loop?.levels.length) return <FinishedPanel snapshot={snapshot} loop={loop} />;
	return <EmptyPanel title={title} headlines={formatCapacityHeadlines(snapshot.result)} reason={page.emptyMessage} />;
}
