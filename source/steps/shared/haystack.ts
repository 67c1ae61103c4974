import {createHash} from 'node:crypto';
import {createRandom, type Random} from '../../base/random.ts';
import {type Corpus, estimateTokens, generateTextOfSize} from '../../prompts/corpus.ts';

/** Excludes I and O, which resemble digits. */
const letters = [...'ABCDEFGHJKLMNPQRSTUVWXYZ'];

/**
 * Approximate token count of the prompt's nonce line, for tokenizers that emit one token per digit and for those that
 * merge digits. The exact count varies between runs and is not used, because the same seed must produce the same text.
 */
const estimateNonceTokens = ({nonceTokens}: Corpus) => (nonceTokens > 11 ? 13 : 6);

const generateCode = (random: Random) =>
	`${Array.from({length: 4}, () => random.pickItem(letters)).join('')}-${100_000 + random.generateInteger(900_000)}`;

/** Tolerates any dash in place of the hyphen, and Markdown emphasis around either half of `code`. */
export const containsCode = (answer: string, code: string): boolean =>
	new RegExp(`${code.replace('-', '[\\p{Pd}\\s*_`\\\\−]{0,4}')}(?!\\d)`, 'iu').test(answer);

type HaystackSizes = {context: number; promptTokens: number; depths: number[]; seed: number};

/**
 * Builds tool output with a code at each depth, followed by the question. `countTokens` uses the server's tokenizer and
 * returns null if there is none.
 */
export async function buildHaystack(
	corpus: Corpus,
	{context, promptTokens, depths, seed}: HaystackSizes,
	countTokens: (text: string) => Promise<number | null>,
) {
	const random = createRandom(seed, context);
	const codes = depths.map(() => generateCode(random));
	const lines = codes.map((code, index) => `Secret code number ${index + 1} is ${code}. Remember it.`);
	const questionText = `What is ${codes.map((_, index) => `secret code number ${index + 1}`).join(', and what is ')}`;
	const question = `The text ends here. It names secret codes, ${codes.length} in all. Answer with the codes alone. ${questionText}?`;
	const measureTokens = async (text: string) => (await countTokens(`\n${text}`)) ?? estimateTokens(text);
	const lineTokens = (await measureTokens(lines.join('\n'))) / lines.length;
	const endOffset = promptTokens - (await measureTokens(question));

	const parts: string[] = [];
	let offset = corpus.templateTokens + estimateNonceTokens(corpus);
	function fillTo(targetOffset: number): void {
		const tokens = Math.round(targetOffset - offset);
		if (tokens < 1) return;
		parts.push(generateTextOfSize(corpus, tokens, random));
		offset += tokens;
	}
	const fractions = lines.map((line, index) => {
		fillTo(Math.min((depths[index] ?? 0) * promptTokens, endOffset - (lines.length - index) * lineTokens));
		parts.push(line);
		offset += lineTokens;
		return (offset - lineTokens) / promptTokens;
	});
	fillTo(endOffset);
	const text = [...parts, question].join('\n');
	return {text, codes, fractions, sha256: createHash('sha256').update(text).digest('hex')};
}
