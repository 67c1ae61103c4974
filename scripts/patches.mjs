import {realpathSync} from 'node:fs';
import {readFile} from 'node:fs/promises';

/**
 * Source patches for bundled packages, as [pattern, replacement]. The bundle's chunks are CommonJS, which has no
 * top-level `await`, so each patch removes one.
 */
const patchesByFile = {
	// Both calls run only with DEV=true, to connect React's developer tools.
	'ink/build/reconciler.js': [
		["await import('./devtools.js');", ''],
		['await loadPackageJson()', '{}'],
	],
	// Instantiates Yoga's WebAssembly module synchronously. `H` is the module's data URL.
	'yoga-layout/dist/binaries/yoga-wasm-base64-esm.js': [
		[
			'if(h.instantiateWasm)',
			'h.instantiateWasm=(imports,done)=>{done(new WebAssembly.Instance(new WebAssembly.Module(Buffer.from(H.split(",")[1],"base64")),imports));return h.asm};$&',
		],
		['return loadYoga.ready', 'return loadYoga'],
	],
	'yoga-layout/dist/src/index.js': [['await loadYoga()', 'loadYoga()']],
};

/** An esbuild plugin that applies the patches. The build fails if a file or a pattern no longer exists. */
export const patchPlugin = {
	name: 'patch-packages',
	setup(builder) {
		const namesByPath = new Map(Object.keys(patchesByFile).map(name => [realpathSync(`node_modules/${name}`), name]));
		builder.onLoad({filter: /\.js$/}, async ({path}) => {
			const name = namesByPath.get(path);
			if (!name) return;
			let contents = await readFile(path, 'utf8');
			for (const [pattern, replacement] of patchesByFile[name]) {
				if (!contents.includes(pattern)) throw new Error(`Cannot patch ${name}: it does not contain "${pattern}".`);
				contents = contents.replace(pattern, replacement);
			}
			return {contents};
		});
	},
};
