import {formatCount, formatDuration, formatNumber, formatTokens} from '../../base/format.ts';
import {createSectionHeader, qualifyTitle} from '../../render/origin.ts';
import {appendUnit, createFailureCountCell, formatNonZeroCount} from '../../render/symbols.ts';
import {summarizeClaims} from '../../render/verdict-summary.ts';
import {buildTable, type ChartSeries, type Section} from '../../render/view-model.ts';
import {buildTransferClaims, isSlowerThanPrefill} from './claims.ts';
import type {KvSummary, KvTransferResult} from './schema.ts';

const buildTransferTable = (title: string, sizes: KvSummary[], hasBandwidth: boolean) =>
	buildTable(
		title,
		sizes,
		[
			['tokens', size => formatTokens(size.input_tokens)],
			['proven', size => formatCount(size.n_ok)],
			['unproven', size => formatNonZeroCount(size.n_unknown)],
			['failed', size => createFailureCountCell(size.n_failed)],
			['prefill', size => formatDuration(size.prefill_s_p50), 2],
			['transfer', size => formatDuration(size.transfer_s_p50)],
			['p90', size => formatDuration(size.transfer_s_p90), 4],
			['follow-up', size => formatDuration(size.followup_s_p50), 3],
			['GB/s', size => (hasBandwidth ? formatNumber(size.gb_per_s) : ''), 1],
			[
				'speed-up',
				size => ({
					text: appendUnit(formatNumber(size.speedup), '×'),
					statusColor: isSlowerThanPrefill(size) ? 'warning' : null,
				}),
				1,
			],
		],
		[
			'Median times; speed-up is prefill over transfer.',
			!hasBandwidth && 'Bandwidth needs --set kv_bytes_per_token=BYTES.',
			sizes.some(size => size.n_unknown > 0) && 'Unproven: the server cannot say whether the blocks arrived.',
		],
	);

export const buildKvTransferSections = ({kv_transfers: transfers}: KvTransferResult): Section[] =>
	transfers.map(transfer => {
		const sizes = transfer.summary.toSorted((a, b) => a.input_tokens - b.input_tokens);
		const buildSeries = (name: string, getValue: (size: KvSummary) => number | null): ChartSeries => ({
			name,
			points: sizes.map(size => ({x: size.input_tokens, y: getValue(size)})),
		});
		const axis = {xLabel: 'tokens', logX: true};
		const hasBandwidth = transfer.kv_bytes_per_token !== null || sizes.some(size => size.gb_per_s !== null);
		return {
			...createSectionHeader('kv-transfer', transfer),
			summary: summarizeClaims(buildTransferClaims(transfer)),
			tables: [buildTransferTable(qualifyTitle('KV transfer', transfer, transfers), sizes, hasBandwidth)],
			charts: [
				{
					...axis,
					title: 'Time against size',
					unit: 's',
					series: [
						buildSeries('prefill', size => size.prefill_s_p50),
						buildSeries('transfer', size => size.transfer_s_p50),
					],
				},
				...(hasBandwidth
					? [
							{
								...axis,
								title: 'Bandwidth against size',
								unit: 'GB/s',
								series: [buildSeries('transfer', size => size.gb_per_s)],
							},
						]
					: []),
			],
		};
	});
