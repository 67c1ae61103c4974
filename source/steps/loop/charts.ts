import {formatDuration, formatPercent, formatTokenRate} from '../../base/format.ts';
import {sanitizeTerminalText} from '../../base/text.ts';
import {highlightSeries} from '../../render/highlight.ts';
import {markIfEstimated, symbolFootnotes, toPercentage} from '../../render/symbols.ts';
import type {Chart, ChartSeries} from '../../render/view-model.ts';
import type {Slo} from '../../schema/fields.ts';
import {buildSloLine} from '../page-helpers.ts';
import {formatLoopHitRate, formatUserTurnHitRate, hasTimingEstimate} from './level-status.ts';
import type {LoopLevel, LoopTurn} from './schema.ts';

const buildTurnPoints = (level: LoopLevel, getValue: (turn: LoopTurn) => number | null) =>
	level.per_turn.map(turn => ({x: turn.turn, y: getValue(turn)}));

const buildLevelSeries = (
	level: LoopLevel,
	getValue: (turn: LoopTurn) => number | null,
	headlines: string[],
	suffix = '',
): ChartSeries => ({
	name: `${sanitizeTerminalText(level.name)}${level.status === 'truncated' ? '†' : ''}${suffix}`,
	points: buildTurnPoints(level, getValue),
	headlines,
});

const formatHeadlines = ({name}: LoopLevel, valueText: string) => [
	`${sanitizeTerminalText(name)}: ${valueText}`,
	`${sanitizeTerminalText(name)} ${valueText}`,
	valueText,
];

const formatTtftHeadlines = (level: LoopLevel) =>
	formatHeadlines(
		level,
		level.status === 'running'
			? `last ${formatDuration(level.ttft_last_turn_s)}`
			: `mean ${formatDuration(level.ttft_mean_s)}`,
	);

function formatHitRateHeadlines(level: LoopLevel): string[] {
	const expected = level.prefix_cache_expected_hit_rate;
	if (!expected) return formatHeadlines(level, formatLoopHitRate(level));
	const name = sanitizeTerminalText(level.name);
	const comparisonText = `${formatLoopHitRate(level)} of ${formatPercent(expected)}`;
	const fullHeadline = `${name}: ${comparisonText} expected`;
	const shorterHeadlines = [`${name}: ${comparisonText}`, ...formatHeadlines(level, formatLoopHitRate(level))];
	const userTurnHitText = formatUserTurnHitRate(level);
	if (!userTurnHitText) return [fullHeadline, ...shorterHeadlines];
	return [
		`${fullHeadline}, user turns ${userTurnHitText}`,
		`${name} ${formatLoopHitRate(level)}, user turns ${userTurnHitText}`,
		`${formatLoopHitRate(level)}, user turns ${userTurnHitText}`,
		...shorterHeadlines,
	];
}

const findLongestLevel = (levels: LoopLevel[]) =>
	levels.toSorted((a, b) => a.per_turn.length - b.per_turn.length).at(-1);

function buildHitRateChart(levels: LoopLevel[]): Chart {
	const series = levels.map(level =>
		buildLevelSeries(
			level,
			turn => toPercentage(turn.prefix_cache_hit_rate),
			formatHitRateHeadlines(level),
			level.per_turn.some(turn => turn.prefix_cache_hit_approximate) ? '~' : '',
		),
	);
	const longestLevel = findLongestLevel(levels.filter(level => level.mode === 'warm'));
	if (longestLevel?.per_turn.some(turn => turn.prefix_cache_expected_hit_rate !== null)) {
		const points = buildTurnPoints(longestLevel, turn => toPercentage(turn.prefix_cache_expected_hit_rate));
		series.push({name: 'expected', points, reference: true});
	}
	const chart = {id: 'hits' as const, title: 'Cache hits', unit: '%', xLabel: 'turn', series};
	if (!levels.some(level => level.turns_ok > 0)) return chart;

	const totals = levels.flatMap(level => {
		const hitRate =
			level.prefix_cache_hit_rate ?? level.prefix_cache_hit_estimate ?? level.prefix_cache_hit_range?.low ?? null;
		return hitRate === null
			? []
			: [{name: sanitizeTerminalText(level.name), fraction: hitRate, text: formatLoopHitRate(level)}];
	});
	const totalsNote = levels.some(hasTimingEstimate) ? symbolFootnotes.timing : 'Known for whole levels only.';
	return {
		...chart,
		totals,
		emptyReason:
			totals.length > 0 ? totalsNote : 'The server reports no cache hits, in its responses or in its metrics.',
	};
}

/** Returns the latest level while the loop runs; afterwards `problemLevel`, or else the last warm level. */
function selectHighlightedLevel(levels: LoopLevel[], problemLevel: LoopLevel | undefined): LoopLevel | undefined {
	const measuredLevels = levels.filter(level => level.turns_ok > 0);
	if (levels.some(level => level.status === 'running')) return measuredLevels.at(-1);
	return (
		measuredLevels.find(level => level === problemLevel) ??
		measuredLevels.findLast(level => level.mode === 'warm') ??
		measuredLevels.at(-1)
	);
}

/** Builds per-turn charts of TTFT, decode rate and hit rate, with one series per level. */
export function buildLoopCharts(levels: LoopLevel[], slo: Slo = {}, problemLevel?: LoopLevel): Chart[] {
	const highlightedLevel = selectHighlightedLevel(levels, problemLevel);
	const longestLevel = findLongestLevel(levels);
	// Prompt sizes differ between coding agents, so with several agents a turn has no single context size.
	const hasOneSize = levels.every(level => level.as === longestLevel?.as);
	const promptTokensByTurn =
		longestLevel && hasOneSize ? buildTurnPoints(longestLevel, turn => turn.context_tokens) : [];
	const buildDecodeSeries = (level: LoopLevel) =>
		buildLevelSeries(
			level,
			turn => turn.decode_tok_s_per_stream,
			formatHeadlines(level, markIfEstimated(formatTokenRate(level.decode_tok_s_per_stream), level.estimated)),
			level.estimated ? '*' : '',
		);
	const charts: Chart[] = [
		{
			id: 'ttft',
			title: 'TTFT per turn',
			unit: 's',
			xLabel: 'turn',
			series: levels.map(level => buildLevelSeries(level, turn => turn.ttft_p50_s, formatTtftHeadlines(level))),
			...buildSloLine(slo.ttft_s, 's'),
		},
		{
			id: 'decode',
			title: 'Decode per stream',
			unit: 'tok/s',
			xLabel: 'turn',
			series: levels.map(buildDecodeSeries),
			...buildSloLine(slo.decode_tok_s, 'tok/s'),
			emptyReason: highlightedLevel && 'The responses were buffered or too short, so the decode rate is unknown.',
		},
		buildHitRateChart(levels),
	];
	return highlightedLevel
		? charts.map(chart => highlightSeries({...chart, promptTokensByTurn}, levels.indexOf(highlightedLevel)))
		: charts;
}
