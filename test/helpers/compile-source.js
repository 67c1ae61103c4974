// Vitest would compile each source file by itself, and turn every use of an imported name into a call. So the source is
// compiled once, with the packages and patches of the real bundle, and Node loads that directly.
import {readdirSync, readFileSync, rmSync} from 'node:fs';
import {dirname, join, relative, resolve} from 'node:path';
import {fileURLToPath} from 'node:url';
import {build} from 'esbuild';
import {patchPlugin} from '../../scripts/patches.mjs';

const projectRoot = fileURLToPath(new URL('../..', import.meta.url));
const outdir = join(projectRoot, '.test-build');

/** Matches imports of source files and of JSX helpers, which must share the source's React instance. */
const compiledImportPattern = String.raw`\.[^']*(?:/source/[^']+\.tsx?|\.jsx)`;

function findImportedSourceFiles() {
	const testFiles = readdirSync(join(projectRoot, 'test'), {recursive: true}).filter(name => name.endsWith('.js'));
	const files = testFiles.flatMap(name => {
		const path = join(projectRoot, 'test', name);
		const imports = readFileSync(path, 'utf8').matchAll(new RegExp(`from '(${compiledImportPattern})'`, 'g'));
		return [...imports].map(([, specifier]) => resolve(dirname(path), specifier));
	});
	return [...new Set(files)];
}

/** Vitest's global setup hook; runs before the first test. */
export async function setup() {
	rmSync(outdir, {recursive: true, force: true});
	await build({
		entryPoints: findImportedSourceFiles(),
		outbase: projectRoot,
		outdir,
		outExtension: {'.js': '.mjs'},
		bundle: true,
		splitting: true,
		sourcemap: true,
		sourcesContent: false,
		platform: 'node',
		format: 'esm',
		jsx: 'automatic',
		// Tests import these packages too, and need the same module instances.
		external: ['yaml', 'zod'],
		banner: {
			js: `import {createRequire as requireFrom} from 'node:module'; const require = requireFrom(import.meta.url);`,
		},
		loader: {'.yaml': 'text', '.csv': 'text'},
		define: {'process.env.NODE_ENV': '"production"'},
		plugins: [patchPlugin],
		logLevel: 'warning',
	});
}

/** Vite plugin that resolves the tests' imports to the compiled files. */
export const compiledSourcePlugin = {
	name: 'compiled-source',
	enforce: 'pre',
	resolveId(specifier, importer) {
		if (!new RegExp(`^${compiledImportPattern}$`).test(specifier)) return null;
		return join(outdir, relative(projectRoot, resolve(dirname(importer), specifier))).replace(/\.\w+$/, '.mjs');
	},
};
