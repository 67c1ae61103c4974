import {formatCount, formatDuration} from '../../base/format.ts';
import {truncateText} from '../../base/text.ts';
import {createSectionHeader, qualifyTitle} from '../../render/origin.ts';
import {getPassSymbol} from '../../render/symbols.ts';
import {summarizeClaims} from '../../render/verdict-summary.ts';
import {buildTable, type Section} from '../../render/view-model.ts';
import {buildToolcallsClaims} from './claims.ts';
import {buildProbeTables, filterByOutcome} from './probe-reports.ts';
import type {ToolCheck, Toolcalls, ToolcallsResult} from './schema.ts';

export const getChecksWithPlainReply = ({plain_reply, checks}: Toolcalls): ToolCheck[] =>
	plain_reply ? [plain_reply, ...checks] : checks;

export const buildToolcallsSections = (result: ToolcallsResult): Section[] =>
	result.toolcalls.map((section, _, toolcalls) => {
		const claims = buildToolcallsClaims(section, result);
		const checks = getChecksWithPlainReply(section);
		const table = buildTable(
			qualifyTitle('Tool checks', section, toolcalls),
			checks,
			[
				['check', check => `${getPassSymbol(check.pass)} ${check.name}`],
				['time', check => formatDuration(check.latency_s), 1],
				['tokens', check => formatCount(check.output_tokens), 2],
				['response', check => truncateText(check.detail, check.pass ? 100 : 160), 0, 'left'],
			],
			[checks.some(check => check.pass === null) && '? no verdict: the model was not asked, or could not finish.'],
		);
		const unfinishedCount = section.total - section.checks.length;
		const headline =
			unfinishedCount > 0
				? `${section.passed} passed, ${unfinishedCount} of ${section.total} unfinished`
				: `${section.passed} of ${section.total} passed`;
		return {
			...createSectionHeader('toolcalls', section),
			summary: summarizeClaims(claims),
			isCollapsible:
				claims.every(({status}) => status === 'pass') &&
				filterByOutcome(section.parser_probes, 'unexplained').length === 0,
			tables: [{...table, headline: checks.length > 0 ? headline : ''}, ...buildProbeTables(section, toolcalls)],
			charts: [],
		};
	});
