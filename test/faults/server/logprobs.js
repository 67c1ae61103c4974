import {crc32} from 'node:zlib';

/** Returns chat `logprobs` for each word of `text`. The distribution depends only on `context` and the word's index. */
export function buildLogprobs(text, context) {
	const content = text.split(/(?= )/).map((token, index) => {
		const probability = 0.5 + (crc32(`${index} ${context}`) % 400) / 1000;
		const entry = {token, logprob: Math.log(probability)};
		return {...entry, top_logprobs: [entry, {token: `${token}s`, logprob: Math.log(0.95 - probability)}]};
	});
	return {content};
}
