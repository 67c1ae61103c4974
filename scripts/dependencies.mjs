import {execSync} from 'node:child_process';
import {existsSync, readFileSync} from 'node:fs';

// Installs the build dependencies unless they are already installed at the locked versions.

const readJson = path => JSON.parse(readFileSync(path, 'utf8'));
const {packages} = readJson('package-lock.json');

function isInstalled(name) {
	const packageDirectory = `node_modules/${name}`;
	return (
		existsSync(packageDirectory) &&
		readJson(`${packageDirectory}/package.json`).version === packages[packageDirectory].version
	);
}

if (!Object.keys(packages[''].devDependencies).every(isInstalled)) {
	console.error('Installing dependencies…');
	// A global install passes its npm config to this nested install, which must stay in the project directory.
	const localInstallFlags = '--global=false --location=project --prefix=. --dry-run=false';
	execSync(`npm ci ${localInstallFlags} --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error`, {
		stdio: ['ignore', 2, 2],
	});
}
