import {execFileSync} from 'node:child_process';
import {join} from 'node:path';
import {fileURLToPath} from 'node:url';
import {expect, test} from 'vitest';
import {runCliProcess} from '../helpers/cli.js';
import {startLoop} from '../helpers/loop.js';
import {startEngine} from './servers.js';

const makeModelPath = fileURLToPath(new URL('make-model.sh', import.meta.url));

/** Starts llama.cpp, saves its fingerprint and stops it. Returns the path of the result. */
async function recordFingerprint(modelPath, ...flags) {
	const engine = await startEngine('llama.cpp', ['--model', modelPath, '--ctx-size', '8192', ...flags]);
	try {
		const {status, stdout, stderr, cwd} = await startLoop(engine, {steps: [{kind: 'integrity', tasks: false}]}).done;
		expect(status, stdout + stderr).toBe(0);
		return join(cwd, 'result.json');
	} finally {
		await engine.stop();
	}
}

// The tiny model's distribution is flat and the parrot's is certain, so neither can show that nothing changed.
test('on llama.cpp, drift ignores batching and detects a wrong RoPE base', async () => {
	const modelPath = execFileSync('bash', [makeModelPath, 'smollm2-135m'], {encoding: 'utf8'}).trim();
	const paths = [
		await recordFingerprint(modelPath),
		await recordFingerprint(modelPath, '--parallel', '1'),
		await recordFingerprint(modelPath, '--rope-freq-base', '10000'),
	];
	const {files} = JSON.parse((await runCliProcess(['compare', ...paths, '--json'])).stdout);
	expect(files.map(file => file.drift)).toMatchObject([
		{status: 'same', prompt_change: null},
		{status: 'changed', prompt_change: null},
	]);
});
