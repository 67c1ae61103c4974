import {formatCount, formatPercent, formatPlural} from '../../base/format.ts';
import {computeSum} from '../../base/statistics.ts';
import type {WatchPeriod} from '../../schema/watch.ts';

type Outcomes = NonNullable<WatchPeriod['outcomes']>;

const errorDescriptions = {failed: 'a server error', rejected: 'HTTP 4xx'};
type ErrorKind = keyof typeof errorDescriptions;

const errorKinds: ErrorKind[] = ['failed', 'rejected'];

export const errorAdvice = "The server's log or turnscope tap shows the error messages.";

export const countErrors = (outcomes: Outcomes, kinds = errorKinds): number =>
	computeSum(kinds.map(kind => outcomes[kind])) ?? 0;

/** The denominator of the error rate. Without HTTP counters it covers only the requests that reached the engine. */
export function countEndedRequests(outcomes: Outcomes): number {
	const {responses, completed, cancelled, repetitive} = outcomes;
	return Math.max(
		responses ?? computeSum([completed, cancelled, repetitive, outcomes.failed]) ?? 0,
		countErrors(outcomes),
	);
}

/** Returns a sentence such as `60 of 80 requests (75%) got HTTP 4xx.` */
export function describeErrors(outcomes: Outcomes, kinds = errorKinds): string {
	const errorCount = countErrors(outcomes, kinds);
	const total = countEndedRequests(outcomes);
	const descriptions = kinds.filter(kind => outcomes[kind]).map(kind => errorDescriptions[kind]);
	return `${formatCount(errorCount)} of ${formatPlural(total, 'request')} (${formatPercent(errorCount / total)}) got ${descriptions.join(' or ')}.`;
}
