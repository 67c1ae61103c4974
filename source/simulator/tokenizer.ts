const vocabularySize = 150_000;
export const specialTokenIds = {start: vocabularySize, end: vocabularySize + 1};

const letterKind = 0;
const digitKind = 1;
const whitespaceKind = 2;
const punctuationKind = 3;
const nonAsciiKind = 4;
/** Maximum characters per token for each character kind, excluding a leading space. */
const maxTokenLengthByKind = [6, 3, 8, 2, 1];

const asciiKinds = Uint8Array.from({length: 128}, (_, code) => {
	const character = String.fromCharCode(code);
	if (/[a-z]/i.test(character)) return letterKind;
	if (/\d/.test(character)) return digitKind;
	return /\s/.test(character) ? whitespaceKind : punctuationKind;
});

const getCharacterKind = (text: string, index: number): number => {
	const code = text.charCodeAt(index);
	return code < 128 ? (asciiKinds[code] as number) : nonAsciiKind;
};

/** A token is a short run of characters of one kind, so appending text can change only the last token. */
function findTokenEnd(text: string, start: number): number {
	const firstIndex = text.charCodeAt(start) === 32 && start + 1 < text.length ? start + 1 : start;
	const kind = getCharacterKind(text, firstIndex);
	if (kind === nonAsciiKind) return firstIndex + ((text.codePointAt(firstIndex) as number) > 0xffff ? 2 : 1);
	const limit = Math.min(text.length, firstIndex + (maxTokenLengthByKind[kind] as number));
	let end = firstIndex + 1;
	while (end < limit && getCharacterKind(text, end) === kind) end++;
	return end;
}

/** Token IDs are FNV-1a hashes instead of vocabulary lookups. */
function computeTokenId(text: string, start: number, end: number): number {
	let hash = 0x811c9dc5;
	for (let index = start; index < end; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193);
	return (hash >>> 1) % vocabularySize;
}

/** Appends the text's token ids to `ids`. */
export function encodeText(text: string, ids: number[] = []): number[] {
	for (let start = 0, end = 0; start < text.length; start = end) {
		end = findTokenEnd(text, start);
		ids.push(computeTokenId(text, start, end));
	}
	return ids;
}

export type Token = {id: number; text: string};

export function tokenizeText(text: string): Token[] {
	const tokens: Token[] = [];
	for (let start = 0, end = 0; start < text.length; start = end) {
		end = findTokenEnd(text, start);
		tokens.push({id: computeTokenId(text, start, end), text: text.slice(start, end)});
	}
	return tokens;
}

const maxVocabularyEntries = 1_000_000;

const getBigramKey = (previousId: number | undefined, id: number) =>
	((previousId ?? specialTokenIds.end) + 1) * (specialTokenIds.end + 1) + id;

/**
 * Maps token IDs back to the text that they were recorded with. Two texts can hash to the same ID, so the preceding ID
 * disambiguates them.
 */
export class Vocabulary {
	private readonly texts = new Map<number, string>();

	addTokens(tokens: Token[]): void {
		if (this.texts.size > maxVocabularyEntries) this.texts.clear();
		for (const [index, {id, text}] of tokens.entries()) {
			this.texts.set(id, text).set(getBigramKey(tokens[index - 1]?.id, id), text);
		}
	}

	decode(ids: number[]): string {
		return ids
			.map((id, index) => this.texts.get(getBigramKey(ids[index - 1], id)) ?? this.texts.get(id) ?? '\uFFFD')
			.join('');
	}
}
