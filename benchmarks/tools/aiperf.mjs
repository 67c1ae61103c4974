import {readFileSync} from 'node:fs';
import {join} from 'node:path';
import {installPeer} from '../harness/install.mjs';
import {model} from '../server/wire.mjs';
import {toFlags} from './common.mjs';

const version = '0.13.0';

export function prepareAiperf() {
	const program = [installPeer('aiperf', version)];
	return {
		version,
		program,
		command: ({api, url, streams, turns, promptTokens, outputTokens}) => [
			...program,
			'profile',
			...toFlags({
				url,
				model,
				tokenizer: model,
				'endpoint-type': api,
				streaming: true,
				concurrency: streams,
				'request-count': streams * turns,
				isl: promptTokens,
				osl: outputTokens,
				'use-server-token-count': true,
				// By default AIPerf queries two other local ports for GPU metrics.
				'no-gpu-telemetry': true,
				'no-server-metrics': true,
				ui: 'none',
				'artifact-dir': 'artifacts',
			}),
		],
		read: directory => ({
			requests: readFileSync(join(directory, 'artifacts/profile_export.jsonl'), 'utf8')
				.trim()
				.split('\n')
				.map(line => JSON.parse(line))
				.filter(({error}) => !error)
				.map(({metrics}) => ({
					ttftMs: metrics.time_to_first_token.value,
					decodeTokS: metrics.output_token_throughput_per_user.value,
				})),
		}),
	};
}
