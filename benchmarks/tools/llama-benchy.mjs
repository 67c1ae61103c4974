import {createHash} from 'node:crypto';
import {mkdirSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {installPeer} from '../harness/install.mjs';
import {generateText} from '../harness/tokenizer.mjs';
import {model} from '../server/wire.mjs';
import {readJson, toFlags} from './common.mjs';

const version = '0.4.0';
const bookUrl = 'generated';

/** llama-benchy downloads a book as prompt text, unless its cache has a file named after the MD5 of the book's URL. */
function writeBook(home) {
	const cacheDirectory = join(home, '.cache/llama-benchy');
	mkdirSync(cacheDirectory, {recursive: true});
	writeFileSync(join(cacheDirectory, `${createHash('md5').update(bookUrl).digest('hex')}.txt`), generateText(100_000));
}

export function prepareLlamaBenchy({home}) {
	const program = [installPeer('llama-benchy', version)];
	writeBook(home);
	return {
		version,
		program,
		command: ({url, tokenizer, streams, turns, promptTokens, outputTokens}) => [
			...program,
			...toFlags({
				'base-url': `${url}/v1`,
				model,
				tokenizer,
				'book-url': bookUrl,
				pp: promptTokens,
				tg: outputTokens,
				concurrency: streams,
				runs: turns,
				// The llama-benchy warm-up is a full extra turn, which would double a single-turn load.
				'no-warmup': turns === 1,
				'skip-coherence': true,
				format: 'json',
				'save-result': 'result.json',
			}),
		],
		read(directory) {
			const [{e2e_ttft: ttft, tg_req_throughput: rate}] = readJson(directory, 'result.json').benchmarks;
			return {requests: ttft.values.map((ttftMs, index) => ({ttftMs, decodeTokS: rate.values[index]}))};
		},
	};
}
