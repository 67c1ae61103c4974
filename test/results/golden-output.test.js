// Compares command output on the released files with fixtures/golden/. `vitest run --update` accepts a change.
import {copyFileSync, mkdirSync} from 'node:fs';
import {join} from 'node:path';
import {beforeEach, expect, test, vi} from 'vitest';
import {createTempDirectory, runCli} from '../helpers/cli.js';
import {copyReleasedFiles, listReleasedFiles} from '../helpers/released-files.js';

const resultFiles = listReleasedFiles(/^(check|every-step|tap|watch)\.json$/);
const journalFiles = listReleasedFiles(/\.journal$/);

let workingDirectory;

beforeEach(() => {
	vi.stubEnv('TZ', 'UTC');
	workingDirectory = createTempDirectory();
	copyReleasedFiles(workingDirectory);
});

const toSnapshotName = file => file.replace('/', '-').replace(/\.json.*/, '');

/** Runs `args` without a terminal, so the width is fixed, and compares the exit status and both output streams. */
async function expectGoldenOutput(args, snapshotName) {
	const {status, stdout, stderr} = await runCli(args, {cwd: workingDirectory});
	expect(stdout).not.toBe('');
	const transcript = `$ turnscope ${args.join(' ')}\n${stdout}${stderr && `[stderr]\n${stderr}`}[exit ${status}]\n`;
	await expect(transcript).toMatchFileSnapshot(`../../fixtures/golden/${snapshotName}.txt`);
}

test.each([...resultFiles, ...journalFiles])('show %s', async file => {
	await expectGoldenOutput(['show', file, '--plain'], `show/${toSnapshotName(file)}`);
});

test.each([
	['check', ['0.1.0/check.json', '0.2.0/check.json']],
	['every-step', ['0.1.0/every-step.json', '0.2.0/every-step.json']],
	['recovered-run', ['0.2.0/every-step.json', '0.2.0/killed-run.recovered.json']],
	['ranking', ['0.1.0/check.json', '0.2.0/check.json', '0.1.0/every-step.json']],
	['tap', ['0.2.0/tap.json', '0.2.0/killed-tap.recovered.json']],
	['watch', ['0.1.0/watch.json', '0.2.0/watch.json']],
])('compare %s', async (name, files) => {
	await expectGoldenOutput(['compare', ...files, '--plain'], `compare/${name}-plain`);
	await expectGoldenOutput(['compare', ...files, '--json'], `compare/${name}-json`);
});

test.each(['plain', 'json'])('history --%s', async format => {
	mkdirSync(join(workingDirectory, 'runs'));
	for (const file of [...resultFiles, ...listReleasedFiles(/\.recovered\.json$/)]) {
		copyFileSync(join(workingDirectory, file), join(workingDirectory, 'runs', `${toSnapshotName(file)}.json`));
	}
	await expectGoldenOutput(['history', 'runs', `--${format}`], `history/${format}`);
});

test.each([
	...resultFiles.map(file => [file, 'md']),
	...['every-step', 'tap', 'watch'].flatMap(name => ['csv', 'html'].map(format => [`0.2.0/${name}.json`, format])),
	['0.1.0/check.json', 'csv'],
	['0.1.0/check.json', 'vllm'],
	['0.2.0/check.json', 'vllm'],
	['0.1.0/check.json', 'junit'],
	['0.2.0/check.json', 'junit'],
])('export %s --format %s', async (file, format) => {
	await expectGoldenOutput(['export', file, '--format', format], `export/${toSnapshotName(file)}-${format}`);
});
