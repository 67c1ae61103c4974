import {copyFileSync, mkdirSync, readdirSync} from 'node:fs';
import {join} from 'node:path';
import {fileURLToPath} from 'node:url';

const releasedDirectory = fileURLToPath(new URL('../../fixtures/released', import.meta.url));
const directoryByVersion = {'0.1.0': '1', '0.2.0': '0.2.0'};

/** Resolves a `file` of the form `VERSION/NAME` to the absolute path of its fixture. */
export function resolveReleasedPath(file) {
	const [version, name] = file.split('/');
	return join(releasedDirectory, directoryByVersion[version], name);
}

/** Lists the fixtures whose name matches `pattern`, as `VERSION/NAME`. Throws if there are none. */
export function listReleasedFiles(pattern) {
	const files = Object.entries(directoryByVersion).flatMap(([version, directory]) =>
		readdirSync(join(releasedDirectory, directory))
			.filter(name => pattern.test(name))
			.map(name => `${version}/${name}`),
	);
	if (files.length === 0) throw new Error(`No released file matches ${pattern}`);
	return files.sort();
}

/** Copies every fixture to `outputDirectory/VERSION/NAME`, so that commands can print relative paths. */
export function copyReleasedFiles(outputDirectory) {
	for (const version of Object.keys(directoryByVersion)) mkdirSync(join(outputDirectory, version));
	for (const file of listReleasedFiles(/./)) copyFileSync(resolveReleasedPath(file), join(outputDirectory, file));
}
