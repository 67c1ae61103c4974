import {findFirstFitting, truncateToWidth} from '../../render/terminal/lines.ts';
import {style} from '../../render/terminal/style.ts';
import {renderTableLines} from '../../render/terminal/table-text.ts';
import {getHeadlines, hasRows} from '../../render/view-model.ts';
import type {PageProps} from '../hooks/use-page.ts';
import {renderWelcomeLines} from '../pages/tap/welcome.ts';
import {renderAgentStates} from './agents.ts';
import {labelWidth, renderKvCacheGauge, renderQueueLine} from './gauges.ts';
import {ScrollingText, useTextWidth} from './scrolling-text.tsx';

const labels = {ttft: 'TTFT', decode: 'Decode', hits: 'hits', concurrency: 'server'};

/** Renders the chart headlines, the agent states and the gauges. */
function renderCurrentState({snapshot, page}: PageProps, width: number): string[] {
	const {result, live} = snapshot;
	const metricLines = page.charts.flatMap(chart => {
		const {id, headline} = chart;
		if (!headline) return [];
		const label = style.gray((id ? labels[id] : '').padEnd(labelWidth));
		return [label + findFirstFitting(getHeadlines(chart), width - labelWidth)];
	});
	const agentStateLines = live?.agents.length ? renderAgentStates(live.agents, width, 1) : [];
	const gauges =
		result.server.url === '' ? [] : [renderKvCacheGauge(snapshot, width), renderQueueLine(snapshot, width)];
	return [...metricLines, ...agentStateLines, ...gauges];
}

/** List layout for a terminal too small for panels: the current metrics, then the tables. */
export function CompactPage({snapshot, page}: PageProps) {
	const width = useTextWidth();
	const {tap} = snapshot.result;
	if (snapshot.live && tap?.requests === 0) return <ScrollingText lines={renderWelcomeLines(snapshot, tap, width)} />;
	const tables = page.tables.filter(hasRows).flatMap(table => {
		const {heading, rows} = renderTableLines(table, width);
		return [style.bold(truncateToWidth(table.title, width)), heading, ...rows.flat()];
	});
	const shouldShowCurrentState = page.active && (tables.length === 0 || page.charts.some(chart => chart.headline));
	return (
		<ScrollingText
			lines={[...(shouldShowCurrentState ? renderCurrentState({snapshot, page}, width) : []), ...tables]}
		/>
	);
}
