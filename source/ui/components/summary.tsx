import {useMemo} from 'react';
import {sanitizeTerminalText} from '../../base/text.ts';
import {wrapText} from '../../render/terminal/lines.ts';
import {style} from '../../render/terminal/style.ts';
import {joinBlocks} from '../../report/blocks.ts';
import {buildSummaryParts} from '../../report/summary.ts';
import type {Result} from '../../results/schema.ts';
import type {Snapshot} from '../../results/snapshot.ts';
import {ScrollingText, useTextWidth} from './scrolling-text.tsx';

/** Findings precede the tables in this view, because later content may be scrolled out of view. */
function renderSummaryLines(result: Result, isLive: boolean, columns: number): string[] {
	const {answer, notes, tables, heading} = buildSummaryParts(result, columns, {hasAllTables: true});
	const noGpuReason = result.telemetry.gpu.length === 0 ? result.hardware.gpu_source : null;
	const gpuNoteLines = noGpuReason
		? wrapText(sanitizeTerminalText(`No GPU samples: ${noGpuReason}`), columns).map(style.gray)
		: [];
	// The heading, which would only state that the run has not ended, is omitted for a live run.
	return joinBlocks([answer, notes, isLive ? [] : heading, ...tables, gpuNoteLines]).split('\n');
}

/** Overlay with every finding and its advice, followed by all tables. */
export function Summary({snapshot: {result, live}}: {snapshot: Snapshot}) {
	const width = useTextWidth();
	const isLive = live !== null;
	const lines = useMemo(() => renderSummaryLines(result, isLive, width), [result, isLive, width]);
	return <ScrollingText title="Summary" lines={lines} />;
}
