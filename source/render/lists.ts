/** Returns the distinct `values` in ascending order. */
export const sortUniqueAscending = (values: number[]): number[] => [...new Set(values)].sort((a, b) => a - b);

/** Splits `items` into chunks of `maxChunkLength` (at least 1). The last chunk may be shorter. */
export function splitIntoChunks<Item>(items: Item[], maxChunkLength: number): Item[][] {
	const chunkLength = Math.max(1, maxChunkLength);
	return Array.from({length: Math.ceil(items.length / chunkLength)}, (_, index) =>
		items.slice(index * chunkLength, (index + 1) * chunkLength),
	);
}
