import {readdirSync, readFileSync} from 'node:fs';
import {join} from 'node:path';

function buildPackageNotice(packageDirectory) {
	const {name, version, license} = JSON.parse(readFileSync(join(packageDirectory, 'package.json'), 'utf8'));
	const files = readdirSync(packageDirectory).filter(file => /^licen[cs]e/i.test(file));
	const texts = files.map(file => readFileSync(join(packageDirectory, file), 'utf8').trim());
	return [`## ${name} ${version} (${license})`, ...texts].join('\n\n');
}

/** Returns turnscope's licence followed by the licence of each package in `bundledFiles`. */
export function buildLicenseNotices(bundledFiles) {
	const packageDirectories = new Set(
		bundledFiles.flatMap(file => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? []),
	);
	return [
		'# turnscope',
		readFileSync('license', 'utf8').trim(),
		'# Bundled packages',
		...[...packageDirectories].sort().map(buildPackageNotice),
	].join('\n\n');
}
