import {execFile} from 'node:child_process';
import {cpSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {fileURLToPath} from 'node:url';
import {promisify} from 'node:util';
import {build} from 'esbuild';
import {expect, test} from 'vitest';
import {createTempDirectory} from './helpers/cli.js';
import {createChildEnvironment} from './helpers/environment.js';
import {startTestServer} from './helpers/loop.js';
import {getTestClock} from './helpers/virtual-clock.js';

const projectRoot = fileURLToPath(new URL('..', import.meta.url));

function copyProject() {
	const cwd = createTempDirectory();
	for (const name of ['source', 'scenarios', 'scripts', 'package.json', 'tsconfig.json', 'license']) {
		cpSync(join(projectRoot, name), join(cwd, name), {recursive: true});
	}
	symlinkSync(join(projectRoot, 'node_modules'), join(cwd, 'node_modules'));
	const runNode = (...args) => promisify(execFile)(process.execPath, args, {cwd, env: createChildEnvironment(cwd)});
	return {
		cwd,
		runNode,
		edit(file, transform) {
			const path = join(cwd, 'source', file);
			writeFileSync(path, transform(readFileSync(path, 'utf8')));
		},
		async getTypeErrors() {
			const outcome = await runNode('node_modules/.bin/tsc').catch(error => error);
			return outcome.stdout || outcome.message || '';
		},
	};
}

const examples = [
	{
		name: 'acme',
		directory: 'engines',
		table: 'all-engines.ts',
		file: 'acme.ts',
		imports: `import {getStringByPath} from '../base/json.ts'; import type {Engine} from './engine.ts'; import {openai} from './openai.ts';`,
	},
	{
		name: 'burst',
		directory: 'steps',
		table: 'all-workloads.ts',
		file: 'burst/run.ts',
		imports: `import * as z from 'zod'; import {BodyWriter} from '../../api/protocols/body-writer.ts'; import {agentCountSchema} from '../fields.ts';
			import {createPromptSender} from '../send-prompt.ts'; import {planUniformLevel, type StepWorkload} from '../workload.ts';`,
	},
];

/** Removes the imports from a step kind's `directory`, and the table entries and schema fields that use them. */
function removeKindReferences(text, directory) {
	const importPattern = new RegExp(`^import \\{(\\w+)\\} from '.*/${directory}/.*\n`, 'm');
	const [, name] = importPattern.exec(text);
	const fieldPattern = new RegExp(`^\t\\w+: z\\.array\\(${name}\\),\n`, 'm');
	return text
		.replace(importPattern, '')
		.replace(fieldPattern, '')
		.replace(new RegExp(`\\b${name}\\b,?`), '');
}

/** The linter forbids imports between step kinds, so deleting three together shows that each can be deleted alone. */
function deleteKinds({cwd, edit}) {
	for (const directory of ['needle', 'sweep', 'kv-transfer']) {
		rmSync(join(cwd, 'source/steps', directory), {recursive: true});
		for (const file of ['steps/all-workloads.ts', 'steps/all-kinds.ts', 'steps/all-saved.ts', 'results/schema.ts']) {
			edit(file, text => removeKindReferences(text, directory));
		}
	}
}

// Both changes share one copy, because type checking and building dominate this test's run time.
test("kinds can be deleted, and the manual's engine and kind each take one file and one table", async () => {
	getTestClock().followRealTime();
	const {cwd, runNode, edit, getTypeErrors} = copyProject();
	deleteKinds({cwd, edit});
	const codeBlocks = [...readFileSync(join(projectRoot, 'docs/architecture.md'), 'utf8').matchAll(/```ts\n(.*?)```/gs)];
	mkdirSync(join(cwd, 'source/steps/burst'));
	for (const [index, {name, directory, table, file, imports}] of examples.entries()) {
		writeFileSync(join(cwd, 'source', directory, file), `${imports}\n${codeBlocks[index][1]}`);
		edit(join(directory, table), text => `import {${name}} from './${file}';\n${text.replace('= [', `= [${name}, `)}`);
	}
	expect(await getTypeErrors()).toBe('');
	await runNode('scripts/build.mjs');

	const routes = {'/metrics': call => call.text(200, 'acme_active_requests 2\n')};
	const server = await startTestServer({entry: {owned_by: 'acme'}, routes});
	writeFileSync(join(cwd, 'burst.yaml'), 'steps:\n  - kind: burst\n');
	const runBuiltCli = async (...args) => (await runNode('dist/turnscope.cjs', ...args)).stdout;
	const summary = await runBuiltCli('run', 'burst.yaml', '--set', 'requests=3', '--url', server.url, '--out', 'a.json');

	expect(summary).toMatch(/Acme.*burst +3\/3/s);
	const result = JSON.parse(readFileSync(join(cwd, 'a.json'), 'utf8'));
	expect(result.telemetry.server[0].running).toBe(2);
	expect(result.requests.map(request => Math.round(request.prompt_tokens / 20))).toEqual([25, 25, 25]);
	expect(await runBuiltCli('export', 'a.json', '--format', 'md')).toContain('burst');
	expect(JSON.parse(await runBuiltCli('compare', 'a.json', 'a.json', '--json')).rows[0].scope).toContain('burst');
});

test("the dashboard starts without zod and without any kind's comparison", async () => {
	const entryPoints = ['source/ui/dashboard.tsx', 'source/run/start-run.ts'];
	const {metafile} = await build({
		absWorkingDir: projectRoot,
		entryPoints,
		outdir: 'unwritten',
		write: false,
		metafile: true,
		bundle: true,
		packages: 'external',
		platform: 'node',
		format: 'esm',
		loader: {'.yaml': 'text', '.csv': 'text'},
	});
	const loadedFiles = new Set(entryPoints);
	for (const file of loadedFiles) {
		for (const {path, kind} of metafile.inputs[file]?.imports ?? [])
			if (kind === 'import-statement') loadedFiles.add(path);
	}
	expect(loadedFiles).toContain('source/steps/needle/kind.ts');
	expect([...loadedFiles].filter(path => /^zod|steps\/.*compare/.test(path))).toEqual([]);
});
