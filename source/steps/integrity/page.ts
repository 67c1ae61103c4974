import {formatTokens, unknownPlaceholder} from '../../base/format.ts';
import {createSectionHeader, getRunOrigin} from '../../render/origin.ts';
import {buildTable, type Section, type SectionSummary, type StatusColor} from '../../render/view-model.ts';
import {type ClaimStatus, sortClaims} from '../../schema/claims.ts';
import {formatSentence} from '../../schema/rule.ts';
import {buildConditionClaim, describeDefects, describeDepthLimit} from './claims.ts';
import type {ConditionResult, IntegrityResult} from './schema.ts';

const statusColors: Record<ClaimStatus, StatusColor | null> = {
	pass: 'good',
	warning: 'warning',
	fail: 'bad',
	unknown: null,
};

const describeEvidence = ({defects, reason, example}: ConditionResult) =>
	[describeDefects(defects), reason ?? (example ? `"${example}"` : '')].filter(Boolean).join(': ');

const buildConditionTable = (rows: ConditionResult[]) =>
	buildTable(
		'Planted values by condition',
		rows,
		[
			['condition', row => row.condition],
			['result', row => ({text: row.status, statusColor: statusColors[row.status]}), 0, 'left'],
			['context', row => formatTokens(row.context_tokens)],
			['correct', row => (row.total > 0 ? `${row.correct} of ${row.total}` : unknownPlaceholder)],
			['requests', row => String(row.requests), 2],
			['evidence', describeEvidence, 1, 'left'],
		],
		['control: short, cold and alone. cached: the prompt of depth again. batch: several short prompts at once.'],
	);

function buildSummary(rows: ConditionResult[], result: IntegrityResult): SectionSummary | undefined {
	const [worstClaim, ...otherClaims] = sortClaims(rows.map(row => buildConditionClaim(row, result)));
	if (!worstClaim) return undefined;
	const depthRow = rows.find(row => row.condition === 'depth');
	const depthLimit = depthRow && describeDepthLimit(depthRow);
	const problems = [worstClaim, ...otherClaims].filter(claim => claim.status !== 'pass').map(claim => claim.detail);
	const [headline = 'Answers are correct under every condition tested.', ...details] = new Set(problems);
	return {
		statusColor: statusColors[worstClaim.status],
		headline,
		details: depthLimit ? [...details, formatSentence(depthLimit)] : details,
		coveredFindingCodes: ['integrity_failed'],
		...(worstClaim.fix && {advice: worstClaim.fix}),
	};
}

export const buildIntegritySections = (result: IntegrityResult): Section[] =>
	[...Map.groupBy(result.integrity, row => row.step)].map(([step, rows]) => ({
		...createSectionHeader('integrity', getRunOrigin(result, step)),
		failed: rows.some(row => row.status === 'fail'),
		summary: buildSummary(rows, result),
		tables: [buildConditionTable(rows)],
		charts: [],
	}));
