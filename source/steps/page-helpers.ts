// Helpers shared by the pages of several step kinds.

import {getByPath} from '../base/json.ts';
import {sanitizeTerminalText} from '../base/text.ts';
import type {Chart, SectionSummary, StatusColor} from '../render/view-model.ts';
import type {BaseResult} from '../schema/base-result.ts';
import type {Slo} from '../schema/fields.ts';
import {formatSentence} from '../schema/rule.ts';

/** Sentence fragments without an initial capital or a full stop. Falsy entries are skipped. */
export type Clauses = (string | false | null | undefined)[];

/** Uses the first clause as the headline and the others as details. */
export function buildSectionSummary(statusColor: StatusColor | null, clauses: Clauses): SectionSummary | undefined {
	const [headline, ...details] = clauses.flatMap(clause =>
		clause ? sanitizeTerminalText(formatSentence(clause)) : [],
	);
	return headline === undefined ? undefined : {statusColor, headline, details};
}

export const joinClauses = (clauses: Clauses): string | null => clauses.filter(Boolean).join('; ') || null;

/** Returns the SLO that a step ran with. Limits that the step did not set are undefined. */
export function getStepSlo({scenario}: BaseResult, step: number | null): Slo {
	const getLimit = (key: keyof Slo) => {
		const value = getByPath(scenario.steps[step ?? -1]?.slo, key);
		return typeof value === 'number' ? value : undefined;
	};
	return {ttft_s: getLimit('ttft_s'), decode_tok_s: getLimit('decode_tok_s'), e2e_s: getLimit('e2e_s')};
}

/** Returns the chart's reference line for one SLO limit, or nothing if `limit` is undefined. */
export function buildSloLine(limit: number | undefined, unit: string): Pick<Chart, 'limit'> {
	return limit === undefined ? {} : {limit: {y: limit, label: `SLO ${limit} ${unit}`}};
}

export const getColorIfAbove = (value: number | null | undefined, limit: number | undefined): StatusColor | null =>
	typeof value === 'number' && limit !== undefined && value > limit ? 'bad' : null;

export const getColorIfBelow = (value: number | null | undefined, limit: number | undefined): StatusColor | null =>
	typeof value === 'number' && limit !== undefined && value < limit ? 'bad' : null;
