import {buildVerdictSummary} from '../../render/verdict-summary.ts';
import type {SectionSummary} from '../../render/view-model.ts';
import type {Claim} from '../../schema/claims.ts';
import {computeVerdict} from '../../schema/verdict.ts';
import {isSpeed} from '../../steps/shared/comparison/scores.ts';
import {type Comparison, hasChanged} from '../../steps/shared/comparison/types.ts';
import type {Ranking} from '../ranking.ts';
import {describeStandings} from './ranking.ts';

/** Further details are only in `--json`, so that many configurations do not displace the table. */
const maxVerdictDetails = 4;

/** Summarizes the claims, including those that pass with an improvement, and then the other standings. */
export function buildComparisonSummary(
	{claims, files, rows}: Pick<Comparison, 'claims' | 'files' | 'rows'>,
	ranking: Ranking | null = null,
): SectionSummary {
	const summary = buildVerdictSummary(computeVerdict(claims));
	const isAnswer = ({id, subject}: Claim) =>
		ranking
			? id === 'speed'
			: (id === 'distribution' && files.length === 1) ||
				rows.some(
					row =>
						hasChanged(row) &&
						id === (isSpeed(row) ? 'speed' : 'outcome') &&
						files.some(({name, title}) => name === row.file && title === subject),
				);
	const sentences = new Set([
		summary.headline,
		...claims.filter(isAnswer).map(claim => claim.detail),
		...summary.details,
	]);
	const details = [...sentences].slice(1, 1 + maxVerdictDetails);
	return {...summary, details: ranking ? [...details, ...describeStandings(ranking)] : details};
}
