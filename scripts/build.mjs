import {mkdirSync, rmSync, writeFileSync} from 'node:fs';
import {basename} from 'node:path';
import {build, transform} from 'esbuild';
import {buildLicenseNotices} from './notices.mjs';
import {patchPlugin} from './patches.mjs';

const minify = !process.argv.includes('--readable');

const {outputFiles, metafile} = await build({
	entryPoints: ['source/main.ts'],
	outdir: 'dist',
	write: false,
	metafile: true,
	bundle: true,
	splitting: true,
	minify,
	legalComments: 'none',
	platform: 'node',
	format: 'esm',
	target: 'node26',
	loader: {'.yaml': 'text', '.csv': 'text'},
	define: {'process.env.NODE_ENV': '"production"', 'import.meta': 'importMeta'},
	plugins: [patchPlugin],
	logLevel: 'warning',
});

const toFunctionBody = async text =>
	(await transform(text, {format: 'cjs', minify, supported: {'dynamic-import': false}})).code;

const launcher = await build({
	entryPoints: ['source/cli/launcher.ts'],
	write: false,
	bundle: true,
	platform: 'node',
	target: 'node26',
});

// One non-ASCII character would double the in-memory size of the bundle's source string.
const escapeNonAscii = json =>
	json.replace(/[^ -~]/g, codeUnit => `\\u${codeUnit.charCodeAt(0).toString(16).padStart(4, '0')}`);
const chunks = await Promise.all(
	outputFiles.map(
		async ({path, text}) => `./${basename(path)} ${escapeNonAscii(JSON.stringify(await toFunctionBody(text)))}`,
	),
);
const bundledFiles = Object.values(metafile.outputs).flatMap(({inputs}) => Object.keys(inputs));
const notices = buildLicenseNotices(bundledFiles)
	.replaceAll('©', '(c)')
	.normalize('NFKD')
	.replace(/[^\n -~]/g, '');
const comments = [...chunks, '', notices].join('\n').replace(/^/gm, '// ');

rmSync('dist', {recursive: true, force: true});
mkdirSync('dist');
writeFileSync('dist/turnscope.cjs', `#!/usr/bin/env node\n${launcher.outputFiles[0].text}\n${comments}\n`, {
	mode: 0o755,
});
