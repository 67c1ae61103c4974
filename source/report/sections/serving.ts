import {formatCount, formatDuration, formatNumber, formatPercent, formatTokens} from '../../base/format.ts';
import {createSectionHeader, getRunOrigin} from '../../render/origin.ts';
import {buildTable, type Section, type Table} from '../../render/view-model.ts';
import type {Result} from '../../results/schema.ts';
import type {Speculation} from '../../schema/speculation.ts';
import type {CacheTiers} from '../../schema/tiers.ts';
import {isOffloaded, promptSourceLabels} from '../../server/analysis/tiers.ts';

function buildCacheTiersTable({sources, load_s_per_1k}: CacheTiers): Table {
	const hasTtft = sources.some(source => source.ttft_s_per_1k !== null);
	return buildTable(
		'Cache tiers',
		sources,
		[
			['prompt tokens from', ({source}) => promptSourceLabels[source]],
			['tokens', source => formatTokens(source.tokens), 1],
			['share', source => formatPercent(source.share)],
			['TTFT per 1K', source => (hasTtft ? formatDuration(source.ttft_s_per_1k) : '')],
		],
		[
			hasTtft && 'TTFT is for each 1,000 tokens of prompt, of requests that had the server to themselves.',
			load_s_per_1k !== null &&
				`Copying offloaded tokens to the GPU takes ${formatDuration(load_s_per_1k)} for each 1,000 tokens.`,
		],
	);
}

function buildSpeculationTable(speculation: Speculation, isRealText: boolean): Table {
	const formatIfPresent = (value: number | null, formatValue: (value: number) => string) =>
		value === null ? '' : formatValue(value);
	return buildTable(
		'Speculative decoding',
		[speculation],
		[
			['drafted', stats => formatIfPresent(stats.draft_tokens, formatCount), 1, 'right'],
			['accepted', stats => formatIfPresent(stats.accepted_tokens, formatCount), 1],
			['acceptance', stats => formatIfPresent(stats.acceptance, formatPercent)],
			['tokens per step', stats => formatIfPresent(stats.tokens_per_step, formatNumber)],
		],
		[
			!isRealText &&
				'Acceptance depends on the text, which is synthetic here. Use watch or tap to see it on real work.',
		],
	);
}

/** Builds the section on engine optimizations: offloaded cache hits and speculative decoding. */
export function buildServingSections(result: Result): Section[] {
	const {cache_tiers, speculation, mode} = result;
	const tables = [
		...(cache_tiers?.sources.some(isOffloaded) ? [buildCacheTiersTable(cache_tiers)] : []),
		...(speculation ? [buildSpeculationTable(speculation, mode !== 'run')] : []),
	];
	return tables.length === 0 ? [] : [{...createSectionHeader('engine', getRunOrigin(result)), tables, charts: []}];
}
