import {mkdirSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {contextLength, model} from '../server/wire.mjs';

/** Each word is three letters plus a space: the 4 bytes that the mock server counts as one token. */
const letters = 'abcdefghiklmnoprstu';
const words = [...letters].flatMap(first =>
	[...'aeiou'].flatMap(vowel => [...letters].map(last => first + vowel + last)),
);

/**
 * Writes a tokenizer for the peer tools in the Hugging Face cache layout, the only layout that AIPerf accepts offline.
 */
export function writeTokenizer(home) {
	const revision = '0'.repeat(40);
	const repository = join(home, '.cache/huggingface/hub', `models--${model.replace('/', '--')}`);
	const snapshotDirectory = join(repository, 'snapshots', revision);
	mkdirSync(snapshotDirectory, {recursive: true});
	mkdirSync(join(repository, 'refs'));
	writeFileSync(join(repository, 'refs/main'), revision);

	const vocab = Object.fromEntries(words.map((word, id) => [word, id]));
	const files = {
		'config.json': {model_type: 'llama'},
		'tokenizer_config.json': {tokenizer_class: 'PreTrainedTokenizerFast', model_max_length: contextLength},
		'tokenizer.json': {
			version: '1.0',
			added_tokens: [],
			pre_tokenizer: {type: 'WhitespaceSplit'},
			model: {type: 'WordLevel', vocab, unk_token: words[0]},
		},
	};
	for (const [name, content] of Object.entries(files))
		writeFileSync(join(snapshotDirectory, name), JSON.stringify(content));
	return snapshotDirectory;
}

export const generateText = tokens =>
	Array.from({length: tokens}, (_, index) => words[(index * 7) % words.length]).join(' ');
