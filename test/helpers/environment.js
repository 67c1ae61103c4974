import {randomUUID} from 'node:crypto';
import {tmpdir} from 'node:os';
import {join} from 'node:path';

/** Commands with the same working directory share a home, which is beside that directory. */
export const getTestHome = (cwd = join(tmpdir(), `turnscope-${randomUUID()}`)) => `${cwd}.home`;

/** Returns the variables that replace the user's configuration and state directories. */
export function getDirectoryVariables(cwd) {
	const home = getTestHome(cwd);
	return {TURNSCOPE_CONFIG_DIR: join(home, 'config'), TURNSCOPE_STATE_DIR: join(home, 'state')};
}

/** The environment of a child process, without the developer's API key, proxy, URL, configuration or baselines. */
export const createChildEnvironment = cwd => ({PATH: process.env.PATH, ...getDirectoryVariables(cwd)});
