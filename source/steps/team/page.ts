import {
	formatClockTime,
	formatCount,
	formatDuration,
	formatNumber,
	formatPercent,
	formatPlural,
	formatTokenRate,
	formatTokens,
	unknownPlaceholder,
} from '../../base/format.ts';
import {createSectionHeader, qualifyTitle} from '../../render/origin.ts';
import {formatNonZeroCount, getPassSymbol, getStatusFootnotes, statusSymbols} from '../../render/symbols.ts';
import {claimStatusColors} from '../../render/verdict-summary.ts';
import {buildTable, type Chart, type Section, type SectionSummary, type Table} from '../../render/view-model.ts';
import {buildSloLine, getColorIfAbove, getColorIfBelow} from '../page-helpers.ts';
import {buildCapacityClaim, findTeamFinding} from './claims.ts';
import {allowedViolationRatios} from './evaluate-slo.ts';
import {
	bottleneckNames,
	describeBottleneck,
	describeRange,
	formatShortSlo,
	formatTeamHeadline,
	hasHitRateLoss,
	typicalSearchTimeText,
} from './messages.ts';
import type {Team, TeamLevel, TeamResult} from './schema.ts';

function buildRunningSummary({predicted, expected_s, searched}: Team): SectionSummary {
	const durationText = expected_s === null ? '' : ` It should take about ${formatClockTime(expected_s)} in all.`;
	if (!searched)
		return {statusColor: null, headline: `Measuring each count of developers.${durationText}`, details: []};
	const headline = predicted
		? `The prediction is about ${formatPlural(predicted.developers, 'developer')}. Load will now test that.`
		: 'Measuring the server, to predict how many developers it supports.';
	const typicalDurationText = ` ${typicalSearchTimeText}`;
	return {
		statusColor: null,
		headline,
		details: [`${durationText || typicalDurationText} Press q for the best result so far.`.trim()],
	};
}

function describeOtherSlos({predicted, developers}: Team): string {
	const [stricter, looser] = predicted?.other_slos ?? [];
	if (!stricter || !looser || developers === null) return '';
	return `Predicted: ${formatCount(stricter.developers)} with a stricter SLO (${formatShortSlo(stricter.slo)}), ${formatCount(looser.developers)} with a looser one (${formatShortSlo(looser.slo)}).`;
}

function buildTeamSummary(team: Team, result: TeamResult): SectionSummary {
	const isRunning = result.status === 'running' && !team.finished && !team.obstacle;
	if (isRunning && !formatTeamHeadline(team)) return buildRunningSummary(team);
	const {status, detail} = buildCapacityClaim(result, team);
	// The range and the predictions assume the calibrated speed and the planned load.
	const estimatesText = status === 'pass' ? `${describeRange(team)} ${describeOtherSlos(team)}`.trim() : '';
	const isStopped = status === 'unknown' && team.obstacle !== null;
	const code = isStopped ? 'team_stopped' : 'team_limit';
	const advice = findTeamFinding(result, team, code)?.advice;
	return {
		statusColor: isRunning ? null : isStopped ? 'bad' : claimStatusColors[status],
		headline: detail,
		details: [describeBottleneck(team), estimatesText].filter(Boolean),
		...(advice && {advice}),
		coveredFindingCodes: [code],
	};
}

/**
 * Predicted TTFTs above this multiple of the SLO are omitted, because they would flatten the relevant part of the
 * chart.
 */
const maxSloMultiple = 6;

const getSortedLevels = ({levels}: Team) => levels.toSorted((a, b) => a.developers - b.developers);

function buildTeamChart(
	team: Team,
	title: string,
	key: 'ttft_p95_s' | 'decode_p25_tok_s',
	limit: number | undefined,
): Chart {
	const unit = key === 'ttft_p95_s' ? 's' : 'tok/s';
	const toPoints = (rows: Pick<TeamLevel, 'developers' | typeof key>[]) =>
		rows.map(row => ({x: row.developers, y: row[key]}));
	const isOffChart = (ttft_s: number | null) =>
		(ttft_s ?? 0) > (team.slo.ttft_s ?? Number.POSITIVE_INFINITY) * maxSloMultiple;
	const curve = team.predicted?.curve.filter(point => !isOffChart(point.ttft_p95_s));
	const predictedSeries = curve ? [{name: 'predicted', predicted: true, points: toPoints(curve)}] : [];
	return {
		title,
		unit,
		xLabel: 'developers',
		series: [
			...predictedSeries,
			{name: 'measured', points: toPoints(getSortedLevels(team).filter(level => level[key] !== null))},
		],
		...buildSloLine(limit, unit),
	};
}

function buildLevelsTable(team: Team, title: string): Table {
	const {slo} = team;
	const levels = getSortedLevels(team);
	const createCell = (text: string, isBad: boolean) => ({text, statusColor: isBad ? ('bad' as const) : null});
	const buildRatioCell = (value: number | null, allowedRatio: number) =>
		value === null ? '' : createCell(formatPercent(value), 1 - value > allowedRatio + 1e-9);
	function buildOutcomeCell({meets_slo, status, limit}: TeamLevel) {
		if (meets_slo === null)
			return status === 'ok' || status === 'partial' ? getPassSymbol(null) : statusSymbols[status];
		return {
			text: `${getPassSymbol(meets_slo)} ${limit ? bottleneckNames[limit] : 'met'}`,
			statusColor: meets_slo ? ('good' as const) : ('bad' as const),
		};
	}
	const table = buildTable(
		title,
		levels,
		[
			['developers', level => formatCount(level.developers)],
			['slo', buildOutcomeCell, 0, 'left'],
			[
				'TTFT p95',
				level => ({text: formatDuration(level.ttft_p95_s), statusColor: getColorIfAbove(level.ttft_p95_s, slo.ttft_s)}),
			],
			[
				'tok/s p25',
				level => ({
					text: formatNumber(level.decode_p25_tok_s),
					statusColor: getColorIfBelow(level.decode_p25_tok_s, slo.decode_tok_s),
				}),
			],
			[
				'stall p95',
				level => ({
					text: formatDuration(level.stall_p95_s),
					statusColor: getColorIfAbove(level.stall_p95_s, slo.stall_s),
				}),
				slo.stall_s ? 0 : 4,
			],
			['per turn', level => formatDuration(level.e2e_mean_s), 1],
			[
				'hits',
				level => (level.hit_rate === null ? '' : createCell(formatPercent(level.hit_rate), hasHitRateLoss(level))),
				1,
			],
			['on time', level => buildRatioCell(level.on_time_share, allowedViolationRatios.late), 3],
			['fast enough', level => buildRatioCell(level.fast_enough_share, allowedViolationRatios.slow), 6],
			['turns/min', level => formatNumber(level.turns_per_minute), 5],
			['W each', level => (level.watts_per_developer === null ? '' : formatNumber(level.watts_per_developer)), 5],
			['requests', level => formatCount(level.calls), 2],
			['failed', level => formatNonZeroCount(level.calls_failed)],
		],
		[
			`The SLO is met when ${formatPercent(1 - allowedViolationRatios.late)} of requests are on time and ${formatPercent(1 - allowedViolationRatios.slow)} decode fast enough.`,
			...getStatusFootnotes(levels),
		],
	);
	const runningIndex = levels.findIndex(level => level.status === 'running');
	return {...table, ...(runningIndex >= 0 && {currentRow: runningIndex})};
}

function buildCalibrationTable({calibration, workload, server_s, finished}: Team, {server}: TeamResult): Table {
	const {prefill = [], decode = [], slots, pool_tokens, stall} = calibration ?? {};
	const batches = decode.filter(batch => batch.context_tokens === 0).sort((a, b) => a.streams - b.streams);
	const getFirstAndLast = <Item>(items: Item[]) =>
		[...new Set([items[0], items.at(-1)])].filter(item => item !== undefined);
	const [firstTokens, lastTokens] = workload?.context_tokens ?? [];
	const reportedText = server.pool_tokens && `${formatTokens(server.pool_tokens)} tokens, as stated`;
	const measuredText = pool_tokens && `about ${formatTokens(Math.round(pool_tokens))} tokens, as measured`;
	const kvCacheText = [reportedText, measuredText].filter(Boolean).join('; ');
	const rows = [
		[
			'Sessions',
			workload &&
				`${workload.from ?? workload.as.join(', ')}, ${formatTokens(firstTokens)} to ${formatTokens(lastTokens)} tokens`,
		],
		[
			'Prefill',
			getFirstAndLast(prefill)
				.map(
					point =>
						`${formatTokenRate(point.tok_s)} ${typeof point.from_tokens === 'number' ? `from ${formatTokens(point.from_tokens)}` : 'up'} to ${formatTokens(point.context_tokens)}`,
				)
				.join(', '),
		],
		[
			'Decoding',
			getFirstAndLast(batches)
				.map(
					({streams, tok_s}) =>
						`${formatTokenRate(tok_s)} ${streams === 1 ? 'alone' : `with ${formatCount(streams)} streams`}`,
				)
				.join(', '),
		],
		['KV cache', calibration && (kvCacheText || unknownPlaceholder)],
		['Slots', slots && formatCount(slots)],
		[
			'Stall',
			stall &&
				`${formatDuration(stall.stall_s)} while ${formatTokens(Math.round(stall.prompt_tokens))} tokens prefill, ${formatDuration(stall.delay_s)} lost in all`,
		],
		['Server time', finished && formatClockTime(server_s)],
	].filter((row): row is [string, string] => Boolean(row[1]));
	return buildTable('What was measured', rows, [
		['of', ([name]) => name],
		['found', ([, value]) => value, 0, 'left'],
	]);
}

export const buildTeamSections = (result: TeamResult): Section[] =>
	result.teams.map(team => ({
		...createSectionHeader('team', team),
		summary: buildTeamSummary(team, result),
		showChartsFirst: true,
		tables: [buildLevelsTable(team, qualifyTitle('Team', team, result.teams)), buildCalibrationTable(team, result)],
		charts: [
			buildTeamChart(team, 'p95 TTFT', 'ttft_p95_s', team.slo.ttft_s),
			buildTeamChart(team, 'Decode, slowest quarter', 'decode_p25_tok_s', team.slo.decode_tok_s),
		],
	}));
