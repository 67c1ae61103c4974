import {
	formatClockTime,
	formatCount,
	formatDuration,
	formatPercent,
	formatPlural,
	formatTokenRate,
	formatTokens,
	unknownPlaceholder,
} from '../../base/format.ts';
import {createFailureCountCell, formatNonZeroCount} from '../../render/symbols.ts';
import {buildTable, type Table} from '../../render/view-model.ts';
import type {LatestMiss, Tap, TapConversation} from '../../schema/tap.ts';
import {getCauseLabel} from '../result/miss-cost.ts';
import {compareByCostDescending} from '../result/sums.ts';
import {formatAgentName, formatTimeLost, formatTokensLost} from './format.ts';

/** Maximum number of conversations in a report. The result file contains more. */
const maxReportedConversations = 20;

function buildMissCausesTable({causes}: Tap): Table {
	const rows = causes.flatMap(({cause, expected, variants}) =>
		variants.map(variant => ({...variant, cause, expected})),
	);
	return buildTable(
		'Misses by cause, the costliest first',
		rows,
		[
			['cause', row => `${getCauseLabel(row.cause)}${row.expected ? ' (expected)' : ''}`],
			['client', row => formatAgentName(row.agent), 1, 'left'],
			['location', row => row.where ?? unknownPlaceholder, 2, 'left'],
			['turns', row => formatCount(row.misses)],
			['tokens', formatTokensLost, 3],
			['time lost', formatTimeLost],
			['what happened', row => row.description, 4, 'left'],
		],
		[rows.some(row => row.estimated) && '≈ estimated: the number of cacheable tokens is not known exactly.'],
	);
}

export const buildConversationsTable = (conversations: TapConversation[], notes: (string | false)[] = []): Table =>
	buildTable(
		'Conversations',
		conversations,
		[
			['#', row => String(row.conversation), 0, 'right'],
			['client', row => formatAgentName(row.agent), 0, 'left'],
			['API', row => row.api, 5, 'left'],
			['turns', row => formatCount(row.requests)],
			['failed', row => createFailureCountCell(row.requests_failed)],
			['context', row => formatTokens(row.context_tokens)],
			['hits', row => formatPercent(row.hit_rate)],
			['TTFT mean', row => formatDuration(row.ttft_mean_s), 2],
			['decode', row => formatTokenRate(row.decode_tok_s), 4],
			['misses', row => formatCount(row.misses)],
			[
				'time lost',
				row => (row.misses > 0 ? {text: formatTimeLost(row), statusColor: 'warning'} : unknownPlaceholder),
				1,
			],
			['last turn', row => formatClockTime(row.last_s), 3],
		],
		notes,
	);

function buildTopConversationsTable({conversations, conversations_seen: totalCount}: Tap): Table {
	const topConversations = conversations
		.toSorted((a, b) => compareByCostDescending(a, b) || b.requests - a.requests)
		.slice(0, maxReportedConversations)
		.sort((a, b) => a.conversation - b.conversation);
	const retainedPrefix = conversations.length < totalCount ? `the latest ${formatCount(conversations.length)} of ` : '';
	return buildConversationsTable(topConversations, [
		topConversations.length < totalCount &&
			`These lost the most time, or else had the most turns, of ${retainedPrefix}${formatPlural(totalCount, 'conversation')}.`,
	]);
}

const buildTotalsTable = (tap: Tap): Table =>
	buildTable(
		'All traffic',
		tap.requests > 0 ? [tap] : [],
		[
			['requests', totals => formatCount(totals.requests), 0, 'right'],
			['failed', totals => createFailureCountCell(totals.requests_failed)],
			['aborted', totals => formatNonZeroCount(totals.requests_aborted), 1],
			['prompt tokens', totals => formatTokens(totals.prompt_tokens), 2],
			['output tokens', totals => formatTokens(totals.output_tokens), 3],
			['hits', totals => formatPercent(totals.hit_rate)],
			['TTFT mean', totals => formatDuration(totals.ttft_mean_s)],
			['decode', totals => formatTokenRate(totals.decode_tok_s), 1],
		],
		[
			tap.thinned_until_s !== null &&
				`The totals are of every request. Of those before ${formatClockTime(tap.thinned_until_s)}, the file lists only a sample.`,
		],
	);

export const buildTapTables = (tap: Tap): Table[] => [
	buildMissCausesTable(tap),
	buildTopConversationsTable(tap),
	buildTotalsTable(tap),
];

/** Builds one row per cache miss, in the order of `misses`. */
export const buildMissesTable = (misses: LatestMiss[]): Table =>
	buildTable('Misses', misses, [
		['time', miss => formatClockTime(miss.t_s), 2, 'right'],
		['conversation', miss => `#${miss.conversation} ${formatAgentName(miss.agent)}`, 0, 'left'],
		['turn', miss => formatCount(miss.turn), 3],
		['cause', miss => getCauseLabel(miss.cause), 0, 'left'],
		['location', miss => miss.where ?? unknownPlaceholder, 0, 'left'],
		['tokens', formatTokensLost, misses.some(miss => miss.lost_s === null) ? 1 : 4],
		['time lost', formatTimeLost],
		['what happened', miss => miss.description, 5, 'left'],
	]);
