import {spawnSync} from 'node:child_process';
import {existsSync} from 'node:fs';
import {join} from 'node:path';
import {expect, test} from 'vitest';
import {bundlePath, createTempDirectory} from '../helpers/cli.js';
import {createChildEnvironment} from '../helpers/environment.js';
import {getReleasedFixturePath} from '../helpers/schemas.js';

const resultPath = getReleasedFixturePath('every-step.json');

function runInShell(script, args) {
	const options = {cwd: createTempDirectory(), env: createChildEnvironment(), encoding: 'utf8'};
	return {...spawnSync('sh', ['-c', script, 'sh', process.execPath, bundlePath, ...args], options), cwd: options.cwd};
}

const quickDemoArguments = ['demo', '--agents', '1', '--mode', 'warm', '--turns', '1', '--set', 'output_tokens=16'];

test
	.runIf(existsSync('/dev/full'))
	.each([
		[['export', resultPath, '--format', 'csv']],
		[['show', resultPath, '--json']],
		[['compare', resultPath, resultPath]],
		[['list']],
		[['--version']],
	])('command %# fails when its output goes to a full disk', args => {
	const {status, stderr} = runInShell('"$@" > /dev/full', args);
	expect([status, stderr]).toEqual([2, expect.stringMatching(/^turnscope: .*standard output: the disk is full.*\n$/)]);
});

test.runIf(existsSync('/dev/full'))('a run whose output is lost fails, and still saves its result', () => {
	const {status, stderr, cwd} = runInShell('"$@" > /dev/full', [
		...quickDemoArguments,
		'--json',
		'--out',
		'result.json',
	]);
	expect([status, stderr]).toEqual([2, expect.stringMatching(/the disk is full/)]);
	expect(existsSync(join(cwd, 'result.json'))).toBe(true);
});

test('a partial write to standard output is an error', () => {
	const {status, stderr} = runInShell('ulimit -f 2 && "$@" > cut.csv', ['export', resultPath, '--format', 'csv']);
	expect([status, stderr]).toEqual([2, expect.stringMatching(/over the size limit/)]);
});

test('a pipe closed early by its reader is not an error', () => {
	const {stdout, stderr} = runInShell('{ "$@"; echo "status $?" >&2; } | head -n 1', ['show', resultPath, '--json']);
	expect([stdout, stderr]).toEqual(['{\n', 'status 0\n']);
});
