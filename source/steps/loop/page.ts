import {agentNames} from '../../agents/names.ts';
import {apiPaths} from '../../api/protocols/api-paths.ts';
import {
	formatCount,
	formatDuration,
	formatNumber,
	formatPercent,
	formatTokenRate,
	formatTokens,
} from '../../base/format.ts';
import {computeMedian} from '../../base/statistics.ts';
import {createSectionHeader, qualifyTitle} from '../../render/origin.ts';
import {
	createFailureCountCell,
	formatNonZeroCount,
	getStatusFootnotes,
	markIfEstimated,
	symbolFootnotes,
} from '../../render/symbols.ts';
import {summarizeClaims} from '../../render/verdict-summary.ts';
import {buildTable, type Section, type Table} from '../../render/view-model.ts';
import type {FindingCode} from '../../schema/finding-codes.ts';
import {getColorIfAbove, getColorIfBelow, getStepSlo} from '../page-helpers.ts';
import {buildLoopCharts} from './charts.ts';
import {buildLoadClaims, findProblemLevel} from './claims.ts';
import {
	formatLoopHitRate,
	formatUserTurnHitRate,
	getLoopLevelSymbol,
	hasLowHitRate,
	hasSloViolation,
	hasTimingEstimate,
} from './level-status.ts';
import type {Loop, LoopLevel, LoopResult} from './schema.ts';

/** Notes the actual output lengths for agents whose output length could not be forced. */
const buildUnforcedLengthNotes = ({imitations = [], levels}: Loop): string[] =>
	imitations.flatMap(({agent, api, can_force_output}) => {
		const lengths = levels
			.filter(({as}) => as === agent)
			.flatMap(level => level.per_turn.map(turn => turn.output_tokens));
		if (can_force_output || lengths.length === 0) return [];
		return `The output length cannot be forced on ${apiPaths[api]} here: ${agentNames[agent]}'s median was ${formatCount(computeMedian(lengths))} tokens.`;
	});

function buildLoopTable(title: string, {step, levels}: Loop, notes: string[], result: LoopResult): Table {
	const slo = getStepSlo(result, step);
	const getFindingColor = (code: FindingCode, {name}: LoopLevel) =>
		result.findings.some(finding => finding.code === code && finding.step === step && finding.level === name)
			? 'warning'
			: null;
	return buildTable(
		title,
		levels,
		[
			['agents', level => `${getLoopLevelSymbol(result, {...level, step})} ${level.name}`],
			['turns', level => `${formatCount(level.turns_ok)}/${formatCount(level.turns_requested)}`, 3],
			['failed', level => createFailureCountCell(level.turns_failed)],
			['too long', level => formatNonZeroCount(level.turns_over_window), 1],
			[
				'time/turn',
				level => ({
					text: level.turn_mean_s === undefined ? '' : formatDuration(level.turn_mean_s),
					statusColor: getColorIfAbove(level.turn_mean_s, slo.e2e_s),
				}),
			],
			[
				'TTFT mean',
				level => ({
					text: formatDuration(level.ttft_mean_s),
					statusColor: getColorIfAbove(level.ttft_mean_s, slo.ttft_s) ?? getFindingColor('queueing', level),
				}),
				1,
			],
			[
				'TTFT p95',
				level => ({
					text: formatDuration(level.ttft_p95_s),
					statusColor: getColorIfAbove(level.ttft_p95_s, slo.ttft_s) ?? getFindingColor('slow_tail', level),
				}),
				slo.ttft_s ? 1 : 4,
			],
			[
				'decode',
				level => ({
					text: markIfEstimated(formatTokenRate(level.decode_tok_s_per_stream), level.estimated),
					statusColor: getColorIfBelow(level.decode_tok_s_per_stream, slo.decode_tok_s),
				}),
				1,
			],
			[
				'hits',
				level => ({
					text: formatLoopHitRate(level),
					statusColor: hasLowHitRate(level) ? 'warning' : getFindingColor('cache_thrash', level),
				}),
			],
			[
				'expected',
				level =>
					level.prefix_cache_expected_hit_rate === null ? '' : formatPercent(level.prefix_cache_expected_hit_rate),
				2,
			],
			[
				'user turns',
				level => ({text: formatUserTurnHitRate(level), statusColor: getFindingColor('user_turn_miss', level)}),
				1,
			],
			[
				'in SLO',
				level => ({
					text: level.slo_attainment === null ? '' : formatPercent(level.slo_attainment),
					statusColor: hasSloViolation(level) ? 'bad' : null,
				}),
				1,
			],
			['turns/min', level => formatNumber(level.turns_per_minute), 5],
			['last context', level => markIfEstimated(formatTokens(level.context_tokens_last), level.estimated), 6],
		],
		[
			levels.some(level => level.prefix_cache_hit_approximate) && symbolFootnotes.approximate,
			levels.some(hasTimingEstimate) && symbolFootnotes.timing,
			levels.some(level => level.estimated) && symbolFootnotes.estimated,
			levels.some(level => level.turns_over_window > 0) && 'Too long: turns over the context length, not sent.',
			levels.some(formatUserTurnHitRate) && 'User turns: cache hits at a new user message.',
			...notes,
			...getStatusFootnotes(levels),
		],
	);
}

const formatLoopTitle = ({imitations}: Loop) =>
	imitations ? `Agent loop as ${imitations.map(({agent}) => agentNames[agent]).join(', ')}` : 'Agent loop';

export const buildLoopSections = (result: LoopResult): Section[] =>
	result.loops.map(loop => ({
		...createSectionHeader('loop', loop),
		summary: summarizeClaims(buildLoadClaims(result, loop)),
		tables: [
			buildLoopTable(
				qualifyTitle(formatLoopTitle(loop), loop, result.loops),
				loop,
				buildUnforcedLengthNotes(loop),
				result,
			),
		],
		charts: buildLoopCharts(loop.levels, getStepSlo(result, loop.step), findProblemLevel(result, loop)),
	}));
