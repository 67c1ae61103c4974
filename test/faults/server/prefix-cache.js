import {charactersPerToken} from './prompt.js';

export const blockTokens = 16;
const blockCharacters = blockTokens * charactersPerToken;

/** Creates an unbounded prefix cache: a trie with one node per block. Only a fault removes entries. */
export function createPrefixCache() {
	const root = new Map();
	function walkBlocks(text, insertsMissing) {
		let node = root;
		let blockCount = 0;
		// The last token is always computed.
		for (let end = blockCharacters; end < text.length; end += blockCharacters, blockCount++) {
			const block = text.slice(end - blockCharacters, end);
			if (insertsMissing && !node.has(block)) node.set(block, new Map());
			node = node.get(block);
			if (!node) break;
		}
		return blockCount * blockTokens;
	}
	return {
		countCachedTokens: text => walkBlocks(text, false),
		insertPrompt: text => walkBlocks(text, true),
		clearEntries: () => root.clear(),
	};
}
