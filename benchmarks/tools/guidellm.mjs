import {installPeer} from '../harness/install.mjs';
import {model} from '../server/wire.mjs';
import {apiPaths, readJson, toFlags} from './common.mjs';

const version = '0.8.1';

export function prepareGuidellm() {
	const program = [installPeer('guidellm', version, '[perf]')];
	return {
		version,
		program,
		command: ({api, url, tokenizer, streams, turns, promptTokens, outputTokens}) => [
			...program,
			'run',
			...toFlags({
				backend: `kind=openai_http,target=${url},model=${model},request_format=${apiPaths[api]}`,
				profile: `kind=concurrent,streams=${streams}`,
				constraint: `kind=max_requests,count=${streams * turns}`,
				tokenizer: `kind=huggingface_auto,model=${tokenizer}`,
				data: `kind=synthetic_text,prompt_tokens=${promptTokens},output_tokens=${outputTokens}`,
				output: 'kind=json,path=result.json',
				'disable-progress': true,
			}),
		],
		read: directory => ({
			requests: readJson(directory, 'result.json').benchmarks[0].requests.successful.map(request => ({
				ttftMs: request.time_to_first_token_ms,
				decodeTokS: 1000 / request.inter_token_latency_ms,
			})),
		}),
	};
}
