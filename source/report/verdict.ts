/** Distributes a verdict, the findings and the step summaries over a report, so that each sentence appears once. */

import {getFirstSentence, stripTrailingPeriod} from '../base/text.ts';
import {buildVerdictSummary} from '../render/verdict-summary.ts';
import type {Section, SectionSummary} from '../render/view-model.ts';
import type {Result} from '../results/schema.ts';
import {computeResultVerdict} from '../results/verdict.ts';
import type {Finding} from '../schema/finding.ts';
import {sortBySeverity} from '../schema/rule.ts';

export const buildResultSummary = (result: Result): SectionSummary => buildVerdictSummary(computeResultVerdict(result));

/** Starts the headline with the outcome of the gate, if `result` is a check. */
export const prependGateOutcome = (summary: SectionSummary, {gate}: Result): SectionSummary =>
	gate ? {...summary, headline: `${gate.pass ? 'PASS' : 'FAIL'}: ${summary.headline}`} : summary;

/** Whether the message of `finding` starts with `sentence`, and is therefore its longer form. */
export const startsWithSentence = ({message}: Finding, sentence: string): boolean =>
	message.startsWith(stripTrailingPeriod(sentence));

/**
 * Merges the finding that repeats the headline into `summary`, and removes the details and the advice that the remaining
 * findings repeat. Those are returned by descending severity.
 */
export function mergeFindings(summary: SectionSummary, allFindings: Finding[]) {
	const headlineFinding = allFindings.find(finding => startsWithSentence(finding, summary.headline));
	const findings = sortBySeverity(allFindings.filter(finding => finding !== headlineFinding));
	const headline = headlineFinding ? getFirstSentence(headlineFinding.message) : summary.headline;
	const details = [
		headlineFinding?.message.slice(headline.length).trim() ?? '',
		...summary.details.filter(detail => !findings.some(finding => startsWithSentence(finding, detail))),
	].filter(Boolean);
	const advice = summary.advice || headlineFinding?.advice || '';
	const isAdviceRepeated = findings.some(finding => finding.advice === advice);
	return {summary: {...summary, headline, details, advice: isAdviceRepeated ? '' : advice}, findings};
}

/** Returns the part of a step's summary that `verdict` lacks. A mode's summary is for its dashboard page only. */
export function getUnreportedSummary({summary, step}: Section, verdict: SectionSummary): SectionSummary | undefined {
	if (!summary || step === null) return undefined;
	const reportedSentences = [verdict.headline, ...verdict.details];
	const [headline, ...details] = [summary.headline, ...summary.details].filter(
		sentence => !reportedSentences.includes(sentence),
	);
	if (headline === undefined) return undefined;
	const isWhole = headline === summary.headline;
	const advice = summary.advice === verdict.advice ? '' : (summary.advice ?? '');
	return {statusColor: isWhole ? summary.statusColor : null, headline, details, advice};
}
