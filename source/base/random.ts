import {uniformFloat64} from 'pure-rand/distribution/uniformFloat64';
import {xoroshiro128plus} from 'pure-rand/generator/xoroshiro128plus';

export type Random = ReturnType<typeof createRandom>;

/** Creates a deterministic PRNG: equal `seeds` produce the same sequence. */
export function createRandom(...seeds: number[]) {
	// The seeds are hashed because the generator's first outputs are correlated for similar small seeds.
	const hashedSeed = seeds.reduce((hash, seed) => Math.imul(hash ^ seed ^ (hash >>> 15), 0x9e3779b1), 0x51ed270b);
	const generator = xoroshiro128plus(hashedSeed);
	for (let drawIndex = 0; drawIndex < 8; drawIndex++) generator.next();
	const generateFloat = () => uniformFloat64(generator);
	const generateInteger = (bound: number) => Math.floor(generateFloat() * bound);
	return {
		generateFloat,
		generateInteger,
		pickItem: <Item>(items: readonly Item[]) => items[generateInteger(items.length)] as Item,
	};
}
