// Formats environment variables and paths in the syntax of the user's shell, which is PowerShell on Windows.

import {homedir} from 'node:os';

export type Platform = NodeJS.Platform;

/** True if `argument` contains no shell metacharacter. */
const isShellSafe = (argument: string) => /^[\w@%+=:,./-]+$/.test(argument);

const quotePosixArgument = (argument: string) =>
	isShellSafe(argument) ? argument : `'${argument.replaceAll("'", `'\\''`)}'`;

/** PowerShell treats typographic single quotes like the ASCII one. Each is escaped by doubling. */
const quotePowerShellString = (text: string) => `'${text.replace(/['\u2018-\u201B]/g, '$&$&')}'`;

/** Quotes and joins `args` for the user's shell. A leading `~/` stays unquoted for tilde expansion. */
export function formatShellCommand(args: string[], platform: Platform = process.platform): string {
	if (platform === 'win32')
		return args.map(argument => (isShellSafe(argument) ? argument : quotePowerShellString(argument))).join(' ');
	const quotePreservingTilde = (argument: string) => {
		const tildePrefix = /^([\w.]+=)?~\//.exec(argument)?.[0] ?? '';
		return tildePrefix + quotePosixArgument(argument.slice(tildePrefix.length));
	};
	return args.map(quotePreservingTilde).join(' ');
}

/** Expands `~` if it is the entire first path segment. `~ada` is not expanded. */
export const expandHome = (path: string, home?: string): string =>
	path.replace(/^~(?=[/\\]|$)/, () => home ?? homedir());

/** Replaces the home directory, which contains the user name, with `~` in a path or a `KEY=path` pair. */
export const abbreviateHome = (text: string): string =>
	text.replace(/(?<=^|^[\w.]+=)(\/home\/[^/]+|\/Users\/[^/]+|\/root|\w:\\Users\\[^\\]+)(?=[/\\])/, '~');

/** Formats an environment variable assignment for use in a message. */
export const formatEnvAssignment = (name: string, value: string, platform: Platform = process.platform): string =>
	platform === 'win32' ? `$env:${name}=${quotePowerShellString(value)}` : `${name}=${quotePosixArgument(value)}`;

/** Formats the shell command that exports an environment variable to child processes. */
export const formatExportCommand = (name: string, value: string, platform: Platform = process.platform): string =>
	`${platform === 'win32' ? '' : 'export '}${formatEnvAssignment(name, value, platform)}`;

export const getShellName = (platform: Platform = process.platform): string =>
	platform === 'win32' ? 'PowerShell' : 'your shell';

/** Formats a `path` relative to the home directory; `path` uses forward slashes. */
export const formatHomePath = (path: string, platform: Platform = process.platform): string =>
	platform === 'win32' ? `$HOME\\${path.replaceAll('/', '\\')}` : `~/${path}`;
