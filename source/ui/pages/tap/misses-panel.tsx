import {memo} from 'react';
import {formatPlural} from '../../../base/format.ts';
import {style} from '../../../render/terminal/style.ts';
import {renderTableLines} from '../../../render/terminal/table-text.ts';
import type {Tap} from '../../../schema/tap.ts';
import {formatMissCost} from '../../../tap/report/format.ts';
import {buildMissesTable} from '../../../tap/report/tables.ts';
import {EmptyPanel, Lines, Panel, usePanelSize} from '../../components/panel.tsx';

const title = 'Misses';
const pointerWidth = 2;
const maxColumnSpacing = 4;

function getEmptyMessage({requests, requests_failed, requests_aborted, hit_rate}: Tap): string {
	if (requests === requests_failed + requests_aborted) return 'No request has succeeded.';
	if (hit_rate === null)
		return 'None was seen. The server reports no cached tokens, so only a change in a request would show.';
	return 'No turn has missed the cache.';
}

/** Lists cache misses, newest first. `selectedMissNumber` is the `number` of the selected miss. */
export const MissesPanel = memo(function MissesPanel({
	tap,
	selectedMissNumber,
}: {
	tap: Tap;
	selectedMissNumber: number | null;
}) {
	const {width, height} = usePanelSize();
	const misses = tap.latest_misses.toReversed();
	if (misses.length === 0) return <EmptyPanel title={title} reason={getEmptyMessage(tap)} />;
	const selectedIndex = misses.findIndex(miss => miss.number === selectedMissNumber);
	const firstVisibleIndex = Math.max(0, selectedIndex - (height - 2));
	const visibleMisses = misses.slice(firstVisibleIndex, firstVisibleIndex + height - 1);
	const {heading, rows} = renderTableLines(buildMissesTable(visibleMisses), width - pointerWidth, {
		wraps: false,
		widestGap: maxColumnSpacing,
	});
	const lines = rows.map(([row = ''], index) =>
		firstVisibleIndex + index === selectedIndex ? style.bold(`${style.blue('▶')} ${row}`) : `  ${row}`,
	);
	const olderCount = misses.length - firstVisibleIndex - visibleMisses.length;
	const legend = [
		firstVisibleIndex > 0 && `↑ ${firstVisibleIndex} newer`,
		olderCount > 0 && `↓ ${olderCount} older`,
	].filter(text => text !== false);
	const headline = tap.misses > 0 ? `${formatMissCost(tap)} lost in ${formatPlural(tap.misses, 'turn')}` : '';
	return (
		<Panel title={title} headlines={[headline]} legend={legend.map(style.gray)}>
			<Lines lines={[`  ${heading}`, ...lines]} />
		</Panel>
	);
});
