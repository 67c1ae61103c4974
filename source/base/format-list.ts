import {formatCount} from './format.ts';

/** Formats `items` as "a", "a and b" or "a, b and c". */
export const formatList = (items: readonly string[], conjunction: 'and' | 'or' = 'and'): string =>
	new Intl.ListFormat('en-GB', {type: conjunction === 'or' ? 'disjunction' : 'conjunction'}).format(items);

/** Default number of items listed in a message; further items are only counted. */
export const maxListedItems = 3;

/** Formats `items` as "a, b, c and 2 more", listing at most `limit`. */
export function formatTruncatedList(items: string[], limit = maxListedItems, separator = ', '): string {
	const omittedCount = items.length - limit;
	return omittedCount > 0
		? `${items.slice(0, limit).join(separator)} and ${formatCount(omittedCount)} more`
		: items.join(separator);
}
