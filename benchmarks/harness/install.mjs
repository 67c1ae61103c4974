import {execFileSync} from 'node:child_process';
import {existsSync, rmSync, writeFileSync} from 'node:fs';
import {homedir} from 'node:os';
import {join} from 'node:path';

const cacheDirectory = join(process.env.XDG_CACHE_HOME ?? join(homedir(), '.cache'), 'turnscope-bench');

const runCommand = (...command) => execFileSync('nice', command, {stdio: ['ignore', 2, 2], timeout: 1_800_000});

/** The marker file is written last, so an interrupted installation is repeated. */
function ensureEnvironment(name, install) {
	const directory = join(cacheDirectory, name);
	const markerPath = join(directory, '.complete');
	if (!existsSync(markerPath)) {
		console.error(`Installing ${name} into ${cacheDirectory}`);
		rmSync(directory, {recursive: true, force: true});
		install(directory);
		writeFileSync(markerPath, '');
	}
	return directory;
}

/** Installs a PyPI package into a dedicated virtual environment and returns the path of its executable. */
export function installPeer(name, version, extras = '') {
	const installerDirectory = ensureEnvironment('uv', directory => {
		runCommand('python3', '-m', 'venv', directory);
		runCommand(join(directory, 'bin/pip'), 'install', '--quiet', 'uv');
	});
	const uvPath = join(installerDirectory, 'bin/uv');
	const installDirectory = ensureEnvironment(`${name}-${version}`, directory => {
		runCommand(uvPath, 'venv', '--quiet', '--no-python-downloads', directory);
		// Precompile bytecode, as pip does, so that compilation is not measured in the first trial.
		runCommand(
			uvPath,
			'pip',
			'install',
			'--quiet',
			'--compile-bytecode',
			'--python',
			directory,
			`${name}${extras}==${version}`,
		);
	});
	return join(installDirectory, 'bin', name);
}

/** Installs an npm package without running its install scripts and returns the path of its executable. */
export function installNodePeer(name, version) {
	const installDirectory = ensureEnvironment(`${name}-${version}`, directory => {
		runCommand(
			'npm',
			'install',
			'--prefix',
			directory,
			'--ignore-scripts',
			'--no-audit',
			'--no-fund',
			`${name}@${version}`,
		);
	});
	return join(installDirectory, 'node_modules/.bin', name);
}
