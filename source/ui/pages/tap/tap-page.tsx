import {useMemo} from 'react';
import {formatCount} from '../../../base/format.ts';
import {splitIntoChunks} from '../../../render/lists.ts';
import {centerText} from '../../../render/terminal/lines.ts';
import type {Table} from '../../../render/view-model.ts';
import type {Snapshot} from '../../../results/snapshot.ts';
import type {Tap} from '../../../schema/tap.ts';
import {turnMetrics} from '../../../tap/report/charts.ts';
import {buildConversationsTable} from '../../../tap/report/tables.ts';
import {CenteredLines, EmptyPanel, Panel, usePanelSize} from '../../components/panel.tsx';
import {GridRow, PanelGrid} from '../../components/panel-grid.tsx';
import {TablePanel, tablePanelOverheadRows} from '../../components/table-panel.tsx';
import {type Size, useBody} from '../../hooks/use-body.ts';
import {MissesPanel} from './misses-panel.tsx';
import {TurnsPanel} from './turns-panel.tsx';
import {renderWelcomeLines} from './welcome.ts';

/** Panel indexes in Tab order, following the four chart panels. */
export const panelIndexes = {conversations: 4, misses: 5};

/** From this height, the four chart panels form a 2×2 grid. */
const minHeightForTwoRows = 34;
/** Maximum number of scrollable conversations while their panel has focus. */
const maxScrollableConversations = 200;

/**
 * The conversations table gets the height it needs, up to half of what the charts leave. The misses panel gets the
 * remainder.
 */
function computeTapLayout({height}: Size, conversationCount: number) {
	const chartRowCount = height >= minHeightForTwoRows ? 2 : 1;
	const chartHeight = Math.max(6, Math.floor(height * (chartRowCount === 2 ? 0.26 : 0.34)));
	const remainingHeight = height - chartRowCount * chartHeight;
	const conversationsHeight = Math.min(conversationCount + tablePanelOverheadRows, Math.ceil(remainingHeight / 2));
	return {
		perRow: turnMetrics.length / chartRowCount,
		chart: chartHeight,
		conversations: conversationsHeight,
		misses: remainingHeight - conversationsHeight,
	};
}

/** Lists the most recently active conversations, sorted by conversation number so that row order is stable. */
function buildRecentConversationsTable({conversations, conversations_seen: totalCount}: Tap, maxRows: number): Table {
	const recentConversations = conversations
		.toSorted((a, b) => b.last_s - a.last_s)
		.slice(0, maxRows)
		.sort((a, b) => a.conversation - b.conversation);
	const headline =
		recentConversations.length < totalCount
			? `latest ${formatCount(recentConversations.length)} of ${formatCount(totalCount)}`
			: '';
	return {...buildConversationsTable(recentConversations), headline};
}

type TapPageProps = {snapshot: Snapshot; tap: Tap};

function WelcomePanel({snapshot, tap}: TapPageProps) {
	const {width, height} = usePanelSize();
	return (
		<Panel title="Tap">
			<CenteredLines
				lines={renderWelcomeLines(snapshot, tap, width).map(line => centerText(line, width))}
				height={height}
			/>
		</Panel>
	);
}

/** Page of a tap: four per-turn charts, the conversations table and the cache miss list. */
export function TapPage({snapshot, tap, selectedMissNumber}: TapPageProps & {selectedMissNumber: number | null}) {
	const body = useBody();
	const heights = computeTapLayout(body, tap.conversations.length);
	const isFocused = body.view.focus === panelIndexes.conversations;
	const maxRows = isFocused ? maxScrollableConversations : heights.conversations - tablePanelOverheadRows;
	const conversationTable = useMemo(() => buildRecentConversationsTable(tap, maxRows), [tap, maxRows]);
	if (tap.requests === 0) {
		return (
			<PanelGrid>
				<GridRow>
					{snapshot.live ? (
						<WelcomePanel snapshot={snapshot} tap={tap} />
					) : (
						<EmptyPanel title="Tap" reason="No request came." />
					)}
				</GridRow>
			</PanelGrid>
		);
	}
	return (
		<PanelGrid>
			{splitIntoChunks(turnMetrics, heights.perRow).map(rowMetrics => (
				<GridRow key={rowMetrics[0]?.id} height={heights.chart}>
					{rowMetrics.map(metric => (
						<TurnsPanel key={metric.id} metric={metric} snapshot={snapshot} tap={tap} />
					))}
				</GridRow>
			))}
			<GridRow height={heights.conversations}>
				<TablePanel table={conversationTable} emptyMessage="" autoScroll={false} />
			</GridRow>
			<GridRow height={heights.misses}>
				<MissesPanel tap={tap} selectedMissNumber={selectedMissNumber} />
			</GridRow>
		</PanelGrid>
	);
}
