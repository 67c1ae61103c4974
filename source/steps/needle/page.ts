import {formatCount, formatDuration, formatPercent, formatTokens, unknownPlaceholder} from '../../base/format.ts';
import {sortUniqueAscending} from '../../render/lists.ts';
import {createSectionHeader, getRunOrigin} from '../../render/origin.ts';
import {summarizeClaims} from '../../render/verdict-summary.ts';
import {buildTable, type Section, type StatusColor} from '../../render/view-model.ts';
import {buildNeedleClaims} from './claims.ts';
import type {Needle, NeedleResult} from './schema.ts';

/** Falls back to the actual needle positions if the file does not record the requested depths. */
const getDepths = ({depths, needle_fractions}: Needle) =>
	depths.length > 0 ? depths : needle_fractions.map(fraction => Math.round(fraction * 20) / 20);

function formatDepthCell(needle: Needle, depth: number): string {
	if (!getDepths(needle).includes(depth) || needle.status === 'SKIPPED' || needle.status === 'ERROR')
		return unknownPlaceholder;
	if (needle.status === 'PASS') return '✔';
	if (needle.status === 'INCONCLUSIVE' || needle.missed_depths.length === 0) return '?';
	return needle.missed_depths.includes(depth) ? '✘' : '✔';
}

const statusColors: Partial<Record<Needle['status'], StatusColor>> = {
	FAIL: 'bad',
	ERROR: 'bad',
	INCONCLUSIVE: 'warning',
};

function buildNeedleTable(needles: Needle[]) {
	const depths = sortUniqueAscending(needles.flatMap(getDepths));
	const table = buildTable(
		'Needle, context × depth',
		needles.toSorted((a, b) => a.target_context - b.target_context),
		[
			['context', needle => formatTokens(needle.target_context)],
			['result', needle => ({text: needle.status, statusColor: statusColors[needle.status] ?? null}), 0, 'left'],
			...depths.map((depth): [string, (needle: Needle) => string] => [
				formatPercent(depth),
				needle => formatDepthCell(needle, depth),
			]),
			['prompt tokens', needle => formatCount(needle.prompt_tokens), 3],
			['TTFT', needle => formatDuration(needle.ttft_s), 1],
			['total', needle => formatDuration(needle.elapsed_s), 4],
			['reason', needle => needle.reason ?? '', 2, 'left'],
		],
		['✔ the code at that depth was found, ✘ it was not, ? inconclusive.'],
	);
	const sentNeedles = needles.filter(needle => needle.status !== 'SKIPPED');
	return {
		...table,
		headline: `${sentNeedles.filter(needle => needle.status === 'PASS').length} of ${sentNeedles.length} passed`,
	};
}

export const buildNeedleSections = (result: NeedleResult): Section[] =>
	[...Map.groupBy(result.long_context, needle => needle.step)].map(([step, needles]) => ({
		...createSectionHeader('needle', getRunOrigin(result, step)),
		failed: needles.some(needle => needle.status === 'FAIL'),
		summary: summarizeClaims(buildNeedleClaims(needles)),
		tables: [buildNeedleTable(needles)],
		charts: [
			{
				title: 'TTFT against prompt size',
				unit: 's',
				xLabel: 'tokens',
				series: [
					{
						name: 'TTFT',
						points: needles
							.flatMap(({prompt_tokens: x, ttft_s: y}) => (x === null ? [] : [{x, y}]))
							.sort((a, b) => a.x - b.x),
					},
				],
			},
		],
	}));
