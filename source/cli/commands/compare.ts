import {UserError} from '../../base/errors.ts';
import {compareConfigurations} from '../../compare/compare.ts';
import {groupByConfiguration, type NamedResult, type ServerConfiguration} from '../../compare/configurations.ts';
import {type Ranking, rankConfigurations} from '../../compare/ranking.ts';
import {buildRankingClaims} from '../../compare/ranking-claims.ts';
import {readResult} from '../../results/store/read.ts';
import {computeVerdict} from '../../schema/verdict.ts';
import type {Comparison} from '../../steps/shared/comparison/types.ts';
import {parseComparisonOptions} from '../comparison-options.ts';
import {exitStatus} from '../exit-status.ts';
import {assertOutputIsNotInput, resolveFormat, writeExport} from '../export-output.ts';
import type {Flags} from '../flags.ts';
import type {Host} from '../host.ts';
import {getScreenOptions} from '../screen-options.ts';

/** Two files are treated as baseline and candidate, and are ranked only on request. */
const minRankedFiles = 3;

function formatComparisonJson(comparison: Comparison, ranking: Ranking | null): string {
	const rankEntries = ranking?.standings ?? [];
	const rankingFields = {
		ranking: rankEntries.map(rankEntry => rankEntry.title),
		ranked_by: ranking && {name: ranking.by.name, level: ranking.by.level, unit: ranking.by.unit},
		standings: rankEntries.map(({title, place, reason, runs, score}) => ({
			title,
			place,
			reason,
			runs,
			value: score?.value ?? null,
			lowest: score?.lowest ?? null,
			highest: score?.highest ?? null,
		})),
	};
	return `${JSON.stringify({...comparison, ...rankingFields}, null, 2)}\n`;
}

async function renderComparisonDocument(
	format: 'md' | 'html',
	configurations: ServerConfiguration[],
	comparison: Comparison,
	ranking: Ranking | null,
) {
	const {buildComparisonDocument} = await import('../../compare/report/document.ts');
	const {addReconstructedCommand} = await import('../rebuilt-command.ts');
	const configurationsWithCommand = await Promise.all(
		configurations.map(async configuration => ({
			...configuration,
			representative: {
				...configuration.representative,
				result: await addReconstructedCommand(configuration.representative.result),
			},
		})),
	);
	const document = buildComparisonDocument(configurationsWithCommand, comparison, ranking);
	if (format === 'md') return (await import('../../report/exports/markdown.ts')).renderMarkdown(document);
	return (await import('../../report/exports/html.ts')).renderHtmlPage(document);
}

/**
 * Throws if a file shares no measurement with the baseline, so that a script gating on the exit status cannot pass
 * vacuously.
 */
function assertComparable({baseline, files, rows}: Comparison): void {
	const comparedFileNames = new Set(rows.filter(row => !row.stated).map(row => row.file));
	const incomparableFile = files.find(
		({name, drift}) => !comparedFileNames.has(name) && (drift?.status ?? 'unknown') === 'unknown',
	);
	if (!incomparableFile) return;
	const reason = incomparableFile.unmatched[0]
		? `${incomparableFile.unmatched[0].scope}: ${incomparableFile.unmatched[0].reason}`
		: (incomparableFile.drift?.reason ?? 'they are empty');
	throw new UserError(`${incomparableFile.name} and ${baseline.name} have no measurement in common (${reason}).`);
}

export default async function runCompareCommand(
	[firstPath = '', ...otherPaths]: string[],
	flags: Flags,
	host: Host,
): Promise<number> {
	const {by, threshold} = parseComparisonOptions(flags);
	if (flags.json && flags.format) throw new UserError('Give either --json or --format.');
	const format = !flags.json && (flags.format || flags.out) ? resolveFormat(flags, ['md', 'html']) : null;
	const paths = [firstPath, ...new Set(otherPaths)];
	assertOutputIsNotInput(paths, flags);

	const files: NamedResult[] = [];
	for (const name of paths) files.push({name, result: await readResult(name)});
	const configurations = groupByConfiguration(files);
	const comparison = compareConfigurations(configurations, threshold);
	const isRanked = by !== undefined || files.length >= minRankedFiles;
	const ranking = isRanked || flags.json ? rankConfigurations(configurations, threshold, by) : null;
	if (ranking && isRanked) comparison.claims = buildRankingClaims(ranking, comparison, configurations);

	if (flags.json) {
		await writeExport(formatComparisonJson(comparison, ranking), flags, host);
	} else if (format) {
		await writeExport(await renderComparisonDocument(format, configurations, comparison, ranking), flags, host);
	} else {
		const {formatComparisonReport} = await import('../../compare/report/text.ts');
		host.stdout.write(`${formatComparisonReport(comparison, getScreenOptions(host), ranking)}\n`);
	}
	if (computeVerdict(comparison.claims).blockingClaims.length > 0) return exitStatus.failed;
	assertComparable(comparison);
	return exitStatus.done;
}
