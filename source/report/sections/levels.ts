import {formatCount, formatDuration, formatTokenRate} from '../../base/format.ts';
import {createSectionHeader, getRunOrigin} from '../../render/origin.ts';
import {
	createFailureCountCell,
	formatHitRate,
	formatNonZeroCount,
	getLevelSymbol,
	getStatusFootnotes,
	markIfEstimated,
	symbolFootnotes,
} from '../../render/symbols.ts';
import {buildTable, type Section} from '../../render/view-model.ts';
import type {Result} from '../../results/schema.ts';
import type {Level} from '../../schema/level.ts';

/** Generic fallback section for a step whose kind has no section builder, or has no data yet. */
export function buildLevelsSection(result: Result, step: number, levels: Level[]): Section {
	const kind = levels[0]?.kind ?? '';
	const table = buildTable(
		`Step ${step + 1}, ${kind}`,
		levels,
		[
			['level', level => `${getLevelSymbol(result, level)} ${level.name}`],
			['done', level => `${formatCount(level.requests_ok)}/${formatCount(level.requests_planned)}`, 1],
			['failed', level => createFailureCountCell(level.requests_failed)],
			['too long', level => formatNonZeroCount(level.requests_over_window), 1],
			['TTFT p50', level => formatDuration(level.ttft_p50_s)],
			['TTFT p95', level => formatDuration(level.ttft_p95_s), 3],
			['decode', level => markIfEstimated(formatTokenRate(level.decode_p50_tok_s), level.estimated), 2],
			['all streams', level => markIfEstimated(formatTokenRate(level.output_tok_s), level.estimated), 4],
			['hits', level => formatHitRate(level.hit_rate, level.hit_approximate), 2],
		],
		[
			levels.some(level => level.hit_approximate) && symbolFootnotes.approximate,
			levels.some(level => level.estimated) && symbolFootnotes.estimated,
			...getStatusFootnotes(levels),
		],
	);
	return {...createSectionHeader(kind, getRunOrigin(result, step)), tables: [table], charts: []};
}
