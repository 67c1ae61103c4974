import {sanitizeTerminalText} from '../../base/text.ts';
import {formatRunLine} from '../../render/describe.ts';
import {getDisplayWidth, truncateToWidth} from '../../render/terminal/lines.ts';
import {highlightSymbols, style} from '../../render/terminal/style.ts';
import type {Section} from '../../render/view-model.ts';
import {buildStages} from '../../report/step-progress.ts';
import type {ProgressStage} from '../../steps/kind.ts';
import type {PageProps} from '../hooks/use-page.ts';
import {Lines} from './panel.tsx';

type LevelStripProps = PageProps & {sections: Section[]; width: number};

/** Width reserved for an ellipsis and its gap at both ends, plus a small margin. */
const ellipsesWidth = 8;

function renderStage({status, mark, text, detail}: ProgressStage, width: number, isDetailed: boolean): string {
	const label = `${mark} ${truncateToWidth(sanitizeTerminalText(text), width - 2)}`;
	if (status === 'pending') return style.gray(label);
	const styledLabel = status === 'running' ? style.bold(highlightSymbols(label)) : highlightSymbols(label);
	return isDetailed ? styledLabel + style.gray(detail) : styledLabel;
}

/** Renders as many stages as fit around the running stage, or else around the last started one. */
function renderVisibleStages(stages: ProgressStage[], width: number): string {
	const stageLabels = stages.map(stage => renderStage(stage, width - ellipsesWidth, false));
	const runningIndex = stages.findIndex(stage => stage.status === 'running');
	const lastStartedIndex = stages.findLastIndex(stage => stage.status !== 'pending');
	const renderEllipsis = (isVisible: boolean) => (isVisible ? [style.gray('…')] : []);
	const renderRange = (startIndex: number, endIndex: number) =>
		[
			...renderEllipsis(startIndex > 0),
			...stageLabels.slice(startIndex, endIndex),
			...renderEllipsis(endIndex < stageLabels.length),
		].join('  ');
	let startIndex = runningIndex >= 0 ? runningIndex : Math.max(0, lastStartedIndex);
	let endIndex = startIndex + 1;
	while (startIndex > 0 && getDisplayWidth(renderRange(startIndex - 1, endIndex)) <= width) startIndex--;
	while (endIndex < stageLabels.length && getDisplayWidth(renderRange(startIndex, endIndex + 1)) <= width) endIndex++;
	return renderRange(startIndex, endIndex);
}

function renderStripLine({snapshot, page, sections, width}: LevelStripProps): string {
	const {result, live} = snapshot;
	if (page.step !== null && page.label !== sanitizeTerminalText(result.label))
		return style.bold(truncateToWidth(page.label, width));
	if (live && result.tap?.url) {
		const route = sanitizeTerminalText(`agents → ${result.tap.url} → ${result.server.url || 'the server'}`);
		return style.gray(truncateToWidth(route, width));
	}
	if (result.levels.length === 0)
		return style.gray(truncateToWidth(live ? sanitizeTerminalText(result.server.url) : formatRunLine(result), width));
	const stages = buildStages(snapshot, sections);
	const fullLine = stages.map(stage => renderStage(stage, width, true)).join('   ');
	return getDisplayWidth(fullLine) <= width ? fullLine : renderVisibleStages(stages, width);
}

/**
 * Shows all stages of the run on one line or, for a file with several configurations, the label of the displayed one.
 */
export const LevelStrip = (props: LevelStripProps) => <Lines lines={[renderStripLine(props)]} />;
