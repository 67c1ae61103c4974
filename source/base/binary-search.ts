/** Binary search for the first index where `predicate` is true. `predicate` must also be true for all later items. */
export function findPartitionPoint<Item>(items: readonly Item[], predicate: (item: Item) => boolean): number {
	let low = 0;
	let high = items.length;
	while (low < high) {
		const middle = (low + high) >>> 1;
		if (predicate(items[middle] as Item)) high = middle;
		else low = middle + 1;
	}
	return low;
}
