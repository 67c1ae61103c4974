/**
 * The only directly executable code in the bundle. The program is a single file so that it can be copied to a server,
 * but every thread would parse the entire file if it were all code. scripts/build.mjs therefore writes each chunk as a
 * comment line, `// ./NAME "CODE"`, which is compiled only by the thread and command that import it.
 */
import {readFileSync} from 'node:fs';
import {pathToFileURL} from 'node:url';
import {compileFunction} from 'node:vm';
import {getEnvironmentData, isMainThread, setEnvironmentData} from 'node:worker_threads';

const newlineByte = 0x0a;
const chunkPrefixPattern = /^\/\/ \.\/(\S+) /;
const maxChunkPrefixLength = 100;

/** Maps each chunk name to its JSON-encoded code. The chunks are contiguous and precede the licence texts. */
function findChunks(file: Buffer): Map<string, Buffer> {
	const chunks = new Map<string, Buffer>();
	for (let start = file.indexOf('\n// ./') + 1; ;) {
		const end = file.indexOf(newlineByte, start);
		const [prefix, name] = chunkPrefixPattern.exec(file.toString('latin1', start, start + maxChunkPrefixLength)) ?? [];
		if (!prefix || !name) return chunks;
		chunks.set(name, file.subarray(start + prefix.length, end));
		start = end + 1;
	}
}

/** The main thread reads the bundle once and shares the bytes with its workers. */
function loadBundleBytes(): Buffer {
	if (isMainThread) {
		const file = readFileSync(__filename);
		const sharedBuffer = new SharedArrayBuffer(file.length);
		file.copy(Buffer.from(sharedBuffer));
		setEnvironmentData('bundle', sharedBuffer);
	}
	return Buffer.from(getEnvironmentData('bundle') as SharedArrayBuffer);
}

const chunks = findChunks(loadBundleBytes());
const importMeta = {url: pathToFileURL(__filename).href};
const modules = new Map<string, {exports: unknown}>();

function loadModule(path: string): unknown {
	if (!path.startsWith('./')) return require(path);
	const name = path.slice('./'.length);
	if (!modules.has(name)) {
		const scope = {module: {exports: {}}, require: loadModule, importMeta, __filename};
		modules.set(name, scope.module);
		const code = JSON.parse((chunks.get(name) as Buffer).toString('latin1'));
		compileFunction(code, Object.keys(scope), {filename: name})(...Object.values(scope));
	}
	return modules.get(name)?.exports;
}

loadModule('./main.js');
