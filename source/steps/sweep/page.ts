import {formatCount, formatNumber, formatPlural, formatTokens} from '../../base/format.ts';
import {computeMax, computeMin} from '../../base/statistics.ts';
import {highlightSeries} from '../../render/highlight.ts';
import {sortUniqueAscending} from '../../render/lists.ts';
import {createSectionHeader, qualifyTitle} from '../../render/origin.ts';
import {appendUnit, joinWithDots} from '../../render/symbols.ts';
import {summarizeClaims} from '../../render/verdict-summary.ts';
import {buildTable, type Chart, type Section, type Table} from '../../render/view-model.ts';
import {buildSweepClaims} from './claims.ts';
import type {Sweep, SweepCase, SweepResult} from './schema.ts';

function formatVariant({prompt_reuse, prompt_logprobs: topLogprobs}: SweepCase): string {
	const logprobs = topLogprobs > 1 ? ` + logprobs ${topLogprobs}` : topLogprobs === 1 ? ' + logprobs' : '';
	return `${prompt_reuse === 'same_prompt' ? 'same' : 'unique'}${logprobs}`;
}

/** Wall times span orders of magnitude, so the shade is logarithmic. */
function createShadeScale(cases: SweepCase[]) {
	const times = cases.map(sweepCase => sweepCase.batch_wall_s);
	const minTime = computeMin(times) ?? 0;
	const maxTime = computeMax(times) ?? 0;
	return (time: number | null | undefined) => {
		if (!time) return null;
		return minTime > 0 && maxTime > minTime ? Math.log(time / minTime) / Math.log(maxTime / minTime) : 0;
	};
}

const millisecondThreshold_s = 0.1;

/** Builds the prompts × samples heat map for one prompt variant. */
function buildHeatMap(name: string, cases: SweepCase[], sweep: Sweep): Table {
	const prompts = sortUniqueAscending(cases.map(sweepCase => sweepCase.n_prompts));
	const samples = sortUniqueAscending(cases.map(sweepCase => sweepCase.n_samples));
	const findCase = (row: number, column: number) =>
		cases.find(sweepCase => sweepCase.n_prompts === row && sweepCase.n_samples === column);
	const usesMilliseconds =
		(computeMin(sweep.cases.map(sweepCase => sweepCase.batch_wall_s)) ?? 1) < millisecondThreshold_s;
	const unit = usesMilliseconds ? 'ms' : 's';
	const unitsPerSecond = usesMilliseconds ? 1000 : 1;
	const formatCell = (sweepCase: SweepCase | undefined) =>
		`${sweepCase?.requests_failed ? `✘${formatCount(sweepCase.requests_failed)} ` : ''}${formatNumber(sweepCase?.batch_wall_s == null ? null : sweepCase.batch_wall_s * unitsPerSecond)}`;
	const getShade = createShadeScale(sweep.cases);
	return {
		...buildTable(
			`Time in ${unit}: ${name}`,
			prompts,
			[
				['prompts', formatCount],
				...samples.map((column): [string, (row: number) => string] => [
					`×${column}`,
					row => formatCell(findCase(row, column)),
				]),
			],
			[cases.some(sweepCase => sweepCase.requests_failed > 0) && '✘ failed requests.'],
		),
		heatmapValues: prompts.map(row => [null, ...samples.map(column => getShade(findCase(row, column)?.batch_wall_s))]),
	};
}

function buildEffectsTable(title: string, sweep: Sweep): Table {
	const effects: [string, number | null][] = [
		['time with logprobs over time without', sweep.logprobs_cost],
		['time with unique prompts over the same prompt', sweep.reuse_gain],
	];
	const table = buildTable(
		title,
		effects,
		[
			['effect', ([name]) => name],
			['factor', ([, value]) => appendUnit(formatNumber(value), '×')],
		],
		['Maps: time for a batch of prompts × samples of each. Denser is slower.'],
	);
	const sizes = `${formatTokens(sweep.prompt_len)} tokens in, ${formatTokens(sweep.gen_max_tokens)} out`;
	return {...table, headline: joinWithDots([formatPlural(sweep.cases.length, 'case'), sizes])};
}

/** Charts throughput along each heat map axis, with the other axis fixed at its maximum. */
const buildSweepCharts = ({cases}: Sweep): Chart[] =>
	(
		[
			['prompts', 'n_prompts', 'n_samples', 'sample'],
			['samples', 'n_samples', 'n_prompts', 'prompt'],
		] as const
	).map(([xLabel, xAxisKey, fixedKey, noun]) => {
		const maxFixedValue =
			computeMax(cases.map(sweepCase => (sweepCase.output_tok_s === null ? null : sweepCase[fixedKey]))) ?? 1;
		return {
			title: `Output with ${formatPlural(maxFixedValue, noun)}`,
			unit: 'tok/s',
			xLabel,
			logX: true,
			series: [...Map.groupBy(cases, formatVariant)].map(([name, group]) => ({
				name,
				points: group
					.filter(sweepCase => sweepCase[fixedKey] === maxFixedValue)
					.map(sweepCase => ({x: sweepCase[xAxisKey], y: sweepCase.output_tok_s}))
					.sort((a, b) => a.x - b.x),
			})),
		};
	});

export const buildSweepSections = ({sweeps}: SweepResult): Section[] =>
	sweeps.map(sweep => ({
		...createSectionHeader('sweep', sweep),
		summary: summarizeClaims(buildSweepClaims(sweep)),
		tables: [
			buildEffectsTable(qualifyTitle('Sweep', sweep, sweeps), sweep),
			...[...Map.groupBy(sweep.cases, formatVariant)].map(([name, cases]) => buildHeatMap(name, cases, sweep)),
		],
		charts: buildSweepCharts(sweep).map(chart => highlightSeries(chart, 0)),
	}));
