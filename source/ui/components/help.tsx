import {wrapText} from '../../render/terminal/lines.ts';
import {style} from '../../render/terminal/style.ts';
import type {Snapshot} from '../../results/snapshot.ts';
import type {Mode} from '../../schema/base-result.ts';
import {periodDurations_s} from '../../watch/result/aggregator.ts';
import type {RunControls} from '../hooks/use-keys.ts';
import {ScrollingText, useTextWidth} from './scrolling-text.tsx';

type HelpEntry = [term: string, meaning: string];

type HelpProps = {controls: RunControls; snapshot: Snapshot};

/** Lists only the keys that are active on the current screen. */
function getKeyEntries({controls: {isReadOnly, onSkip}, snapshot: {result, live}}: HelpProps): HelpEntry[] {
	const quitDescription = isReadOnly
		? 'Quit. The run continues'
		: 'Stop, save what was measured, and print the summary';
	const hasSteps = result.mode === 'run';
	const entries: (HelpEntry | false)[] = [
		['q, Ctrl-C', live ? quitDescription : 'Quit'],
		['t', 'All tables, and every finding with its advice'],
		['← →', 'Other pages, such as those of other steps'],
		hasSteps && ['l', 'Highlight the next line of the charts, such as another level'],
		['tab, enter', 'Pick a panel; fill the screen with it'],
		['↑ ↓', 'Scroll a table'],
		live !== null && ['f', 'Freeze the view; measuring continues'],
		live !== null && onSkip !== undefined && ['s', 'Skip the rest of this level'],
		['esc', 'Back'],
	];
	return entries.filter(entry => entry !== false);
}

const tapEntries: HelpEntry[] = [
	['↑ ↓, enter', 'Select a miss; see where the two prompts diverge, and the fix'],
	['bars', 'One for each turn of any conversation, the newest on the right'],
	['▲', 'A cache miss: the server recomputed earlier tokens'],
	['△', 'A compaction: the client shortened its conversation, so a miss is expected'],
	['≈', 'A loss whose size is an estimate'],
];

const watchEntries: HelpEntry[] = [
	['+ -', 'Show less or more time'],
	['c', 'Show the other charts, on a screen too short for all four'],
	['now', `The last ${periodDurations_s.now} s`],
	['1–2.5 s', "A percentile is known only to its bucket in the server's histogram"],
	['┊', 'On a chart: an event began'],
];

const metricEntries: HelpEntry[] = [
	['TTFT', 'Time to first token'],
	['decode', 'Tokens a second in one stream, after its first token'],
	['hits', 'Cache hit rate: cached tokens over all prompt tokens'],
	['KV cache', "The tokens that the server's cache holds, and how many are needed"],
	['p50, p95', 'Half of the requests are within p50, and 95 in 100 within p95'],
];

const runEntries: HelpEntry[] = [
	['a turn', 'One request and its response. A chart has the median over the agents'],
	['a level', 'One load, such as 4 warm, which is four warm agents at once'],
	['warm, cold', 'Warm agents reuse their own prefix; cold ones never do'],
	['8 (11K)', 'On an axis: turn 8, whose prompt has 11K tokens'],
	['expected', 'The hit rate that a perfect cache would give, as in 41% of 89%'],
	['SLO', 'The latency and decode limits that a request must meet'],
];

const symbolEntries: HelpEntry[] = [
	['✔ ⚠ ✘', 'Good; warning; failed'],
	['–', 'Not known'],
];

const runSymbolEntries: HelpEntry[] = [
	['▶ · » ■', 'A level that is running, still to come, skipped, or stopped early'],
	['~', 'Approximate: from server counters that several requests shared'],
	['≈', 'Estimated from timing: the server reports no cached tokens'],
	['*', 'Estimated: the server sent no token counts'],
	['†', 'The server truncated the prompts'],
];

const helpTopicsByMode: Record<Mode, (keys: HelpEntry[]) => Record<string, HelpEntry[]>> = {
	run: keys => ({
		Keys: keys,
		Figures: [...metricEntries, ...runEntries],
		Marks: [...symbolEntries, ...runSymbolEntries],
	}),
	watch: keys => ({Watch: watchEntries, Keys: keys, Figures: metricEntries, Marks: symbolEntries}),
	tap: keys => ({Tap: tapEntries, Keys: keys, Figures: metricEntries, Marks: symbolEntries}),
};

const getHelpTopics = (props: HelpProps) => helpTopicsByMode[props.snapshot.result.mode](getKeyEntries(props));

const termWidth = 12;

/** Renders `term` next to its `definition`, or above it if `width` is too small. */
function renderHelpEntry(term: string, definition: string, width: number): string[] {
	if (width < 2 * termWidth) return [...wrapText(term, width).map(style.blue), ...wrapText(definition, width)];
	return wrapText(definition, width - termWidth).map(
		(line, row) => style.blue((row === 0 ? term : '').padEnd(termWidth)) + line,
	);
}

const renderHelpLines = (props: HelpProps, width: number): string[] =>
	Object.entries(getHelpTopics(props)).flatMap(([topic, entries], index) => [
		...(index > 0 ? [''] : []),
		style.bold(topic),
		...entries.flatMap(([term, definition]) => renderHelpEntry(term, definition, width)),
	]);

export function Help(props: HelpProps) {
	return <ScrollingText title="Help" lines={renderHelpLines(props, useTextWidth())} />;
}
