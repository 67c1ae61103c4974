import {execFileSync} from 'node:child_process';
import {readdirSync} from 'node:fs';
import {basename, join, resolve} from 'node:path';
import {installPeer} from '../harness/install.mjs';
import {model} from '../server/wire.mjs';
import {apiPaths, readJson, toFlags} from './common.mjs';

/** The Python and Rust implementations take the same flags and write the same result file. */
const createBenchServeTool = (version, program) => ({
	version,
	program,
	command: ({api, url, tokenizer, streams, turns, promptTokens, outputTokens}) => [
		...program,
		...toFlags({
			backend: `openai-${api}`,
			'base-url': url,
			endpoint: apiPaths[api],
			model,
			tokenizer,
			'dataset-name': 'random',
			'random-input-len': promptTokens,
			'random-output-len': outputTokens,
			'num-prompts': streams * turns,
			'max-concurrency': streams,
			'ignore-eos': true,
			'disable-tqdm': true,
			'save-result': true,
			'save-detailed': true,
			'result-filename': 'result.json',
		}),
	],
	read(directory) {
		const {ttfts, itls, output_lens: tokens, errors} = readJson(directory, 'result.json');
		const requests = ttfts.map((ttftS, index) => ({
			ttftMs: ttftS * 1000,
			decodeTokS: (tokens[index] - 1) / itls[index].reduce((total, gapS) => total + gapS, 0),
		}));
		return {requests: requests.filter((_, index) => !errors[index])};
	},
});

const version = '0.36.0';

export const prepareVllm = () => createBenchServeTool(version, [installPeer('vllm', version), 'bench', 'serve']);

/** vLLM's Python package also contains the Rust binary. */
function findBundledBinary() {
	const libraryDirectory = join(installPeer('vllm', version), '../../lib');
	return join(libraryDirectory, readdirSync(libraryDirectory)[0], 'site-packages/vllm/vllm-rs');
}

export function prepareVllmBench({'vllm-bench': path}) {
	const binary = resolve(path ?? findBundledBinary());
	const versionLine = execFileSync(binary, ['--version'], {encoding: 'utf8'}).split('\n')[0];
	// vLLM ships the same program as a subcommand of vllm-rs.
	return createBenchServeTool(
		versionLine.split(' ').at(-1),
		basename(binary) === 'vllm-rs' ? [binary, 'bench', 'serve'] : [binary],
	);
}
