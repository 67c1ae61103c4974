import {existsSync, lstatSync, mkdirSync, realpathSync, unlinkSync} from 'node:fs';
import {basename, join} from 'node:path';

// `npm install --global GIT_URL` prepares its temporary clone with a nested npm, which inherits --global and so
// symlinks the install path to that clone. The package is then extracted through the symlink and deleted with the
// clone. This script runs between the two steps and replaces the symlink with an empty directory.

const clonePath = realpathSync('.');
const {npm_config_global_prefix: prefix = '', _PACOTE_NO_PREPARE_: inNestedNpm} = process.env;
const installPath = join(prefix, process.platform === 'win32' ? '' : 'lib', 'node_modules', 'turnscope');

if (!inNestedNpm && basename(clonePath).startsWith('git-clone') && existsSync(installPath)) {
	if (lstatSync(installPath).isSymbolicLink() && realpathSync(installPath) === clonePath) {
		unlinkSync(installPath);
		mkdirSync(installPath);
	}
}
