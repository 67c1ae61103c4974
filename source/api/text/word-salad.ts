const commonWords = new Set(
	`a an and are as at be by can for from has have if in is it its of on or so such that the this to when which with
	you your`.split(/\s+/),
);

/** English prose has function words, ends its sentences, and consists mostly of letters and spaces. */
const proseThresholds = {minWords: 12, minCommonRatio: 0.08, maxWordsPerSentence: 50, minLetterRatio: 0.6};

/** Whether `text`, which is known to answer a question in English prose, is random words or symbols instead. */
export function isWordSalad(text: string): boolean {
	const {minWords, minCommonRatio, maxWordsPerSentence, minLetterRatio} = proseThresholds;
	if ((text.match(/[\p{L}\p{M}\s]/gu)?.length ?? 0) < text.length * minLetterRatio) return true;
	const words = text.toLowerCase().match(/[\p{L}\p{N}']+/gu) ?? [];
	const commonWordCount = words.filter(word => commonWords.has(word)).length;
	const sentenceCount = text.match(/[\p{L})"'*`][.!?。]+(\s+[\p{Lu}\d*-]|\s*$)/gu)?.length ?? 0;
	return (
		words.length >= minWords &&
		commonWordCount < words.length * minCommonRatio &&
		sentenceCount < words.length / maxWordsPerSentence
	);
}
