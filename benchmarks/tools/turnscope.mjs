import {writeFileSync} from 'node:fs';
import {join, resolve} from 'node:path';
import {readJson, toFlags} from './common.mjs';

const root = join(import.meta.dirname, '../..');

/** A loop step uses an API other than Chat Completions only when it emulates an agent that uses that API. */
const agentByApi = {messages: 'claude-code', responses: 'codex'};

const createTurnscopeTool = (version, bundlePath, program = [process.execPath, bundlePath]) => ({
	version,
	program,
	hasDashboard: true,
	command({api, url, folder: directory, terminal, streams, turns, promptTokens, outputTokens}) {
		const step = {
			kind: 'loop',
			agents: streams,
			as: agentByApi[api],
			mode: 'warm',
			turns,
			first_turn_tokens: promptTokens,
			growth_tokens: outputTokens + 32,
			output_tokens: outputTokens,
		};
		writeFileSync(join(directory, 'scenario.json'), JSON.stringify({name: 'bench', steps: [step]}));
		return [...program, 'run', 'scenario.json', ...toFlags({url, out: 'result.json', plain: !terminal})];
	},
	read(directory) {
		const {requests, findings} = readJson(directory, 'result.json');
		return {
			findings: findings.map(({code}) => code),
			requests: requests
				.filter(({outcome}) => outcome === 'ok')
				.map(request => ({
					ttftMs: request.ttft_s * 1000,
					e2eMs: request.e2e_s * 1000,
					decodeTokS: request.decode_tok_s,
				})),
		};
	},
});

export const prepareTurnscope = () =>
	createTurnscopeTool(readJson(root, 'package.json').version, join(root, 'dist/turnscope.cjs'));

/** Prepares the turnscope build given by `--before`, as a baseline for measuring a change. */
export const prepareBaselineBuild = options => createTurnscopeTool(options.before, resolve(options.before));
