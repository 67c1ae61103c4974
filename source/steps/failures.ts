import {formatCount, formatPercent, formatPlural} from '../base/format.ts';
import {maxListedItems} from '../base/format-list.ts';
import {stripTrailingPeriod} from '../base/text.ts';

type FailureReason = {message: string; times: number};

/** Formats the failure count and its reasons. `reasons` must be sorted by descending frequency. */
export function describeFailures(failedCount: number, sentCount: number, reasons: FailureReason[]): string {
	const reasonTexts = reasons
		.slice(0, maxListedItems)
		.map(({message, times}) => `${formatCount(times)} × ${stripTrailingPeriod(message)}`);
	const overflowSuffix = reasons.length > maxListedItems ? '; and others' : '';
	return `${formatCount(failedCount)} of ${formatPlural(sentCount, 'request')} failed (${formatPercent(failedCount / sentCount)}): ${reasonTexts.join('; ')}${overflowSuffix}.`;
}
