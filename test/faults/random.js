import {hash} from 'node:crypto';

/** Creates a deterministic generator. Each `stream` of a seed is independent, so new draws do not shift other streams. */
export function createRandom(seed, stream) {
	let drawCount = 0;
	const drawFraction = () => hash('md5', `${seed}:${stream}:${drawCount++}`, 'buffer').readUInt32LE() / 2 ** 32;
	return {
		drawFraction,
		drawBetween: (minimum, maximum) => minimum + drawFraction() * (maximum - minimum),
		pickItem: items => items[Math.floor(drawFraction() * items.length)],
		/** Returns a key of `table` with a probability proportional to its entry's `weight`, which defaults to 1. */
		pickKey(table) {
			const keys = Object.entries(table).flatMap(([key, {weight = 1}]) => Array(weight).fill(key));
			return keys[Math.floor(drawFraction() * keys.length)];
		},
	};
}
