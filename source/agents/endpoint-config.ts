// Shared helpers that configure an agent's endpoint, either as settings text to paste or for a single run.

import {readFileSync} from 'node:fs';
import {dirname} from 'node:path';
import {parseEnv} from 'node:util';
// The package's main entry is UMD, whose `require` calls a bundler cannot follow.
import {type ParseError, parse as parseJsonc} from 'jsonc-parser/lib/esm/main.js';
import {isObject} from '../base/json.ts';
import {formatExportCommand, type Platform} from '../base/platform.ts';

export type Endpoint = {
	/** The server's base URL without `/v1`. */
	url: string;
	model: string;
	/** Context length in tokens, if known. */
	window?: number | null;
};

/** Returns an output limit that leaves three quarters of `contextLength` for the conversation. */
export const computeOutputLimit = (contextLength: number): number => Math.floor(contextLength / 4);

/** Settings text to paste. `file` is the destination path, or `null` for a shell. */
export type AgentSettings = {file: string | null; text: string};

export type Environment = Record<string, string | undefined>;

/** Context of one agent run whose requests to `serverUrl` are redirected to `url`. */
export type RedirectionContext = Endpoint & {
	/** The server's base URL without `/v1`. */
	serverUrl: string;
	/** Command-line arguments after the agent's name. */
	args: string[];
	env: Environment;
	cwd: string;
	home: string;
	platform: Platform;
	/** A private temporary directory. */
	tempDirectory: string;
	/** Runs the agent with `option` as its only argument, and returns its stdout. Empty if it cannot be started. */
	queryProgram(option: '--version' | '--help'): string;
};

export type Redirection = {
	/** Whether the agent was already configured for this server and so keeps its model and API key. */
	isConfigured: boolean;
	args: string[];
	/** Variables to set. `undefined` removes one. */
	env?: Environment;
	/** File contents to write, keyed by path inside `tempDirectory`. */
	files?: Record<string, string>;
};

/**
 * Environment variable with the server's API key, for an agent not configured for this server. The agent's key for
 * another server is never sent.
 */
export const apiKeyVariable = 'SERVER_API_KEY';

/** Most agents do not start without an API key, even if the server requires none. */
export const placeholderKey = 'none';

export const getApiKey = ({env}: RedirectionContext): string => env[apiKeyVariable] || placeholderKey;

const loopbackHostPattern = /^(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])$/;

const normalizeOrigin = ({protocol, hostname, port}: URL) =>
	`${protocol}${hostname.replace(loopbackHostPattern, 'localhost')}:${port}`;

/**
 * Returns the URL that replaces `configuredUrl` for this run, or `null` if `configuredUrl` does not point to the
 * server.
 */
export function redirectUrl(
	configuredUrl: unknown,
	context: Pick<RedirectionContext, 'url' | 'serverUrl'>,
): string | null {
	if (typeof configuredUrl !== 'string' || !URL.canParse(configuredUrl)) return null;
	const address = new URL(configuredUrl);
	const server = new URL(context.serverUrl);
	const rootPath = server.pathname.replace(/\/$/, '');
	const isServer =
		normalizeOrigin(address) === normalizeOrigin(server) && `${address.pathname}/`.startsWith(`${rootPath}/`);
	return isServer ? context.url + address.pathname.slice(rootPath.length).replace(/\/$/, '') + address.search : null;
}

/** Returns an empty string for a missing or unreadable file; the agent reports that error itself. */
export function readConfigText(path: string | undefined): string {
	try {
		return path ? new TextDecoder().decode(readFileSync(path)) : '';
	} catch {
		return '';
	}
}

/** Reads JSON that may have comments and trailing commas, as the agents allow. Invalid JSON holds no settings. */
export function parseSettings(text: string): Record<string, unknown> {
	const errors: ParseError[] = [];
	const settings: unknown = parseJsonc(text, errors, {allowTrailingComma: true});
	return errors.length === 0 && isObject(settings) ? settings : {};
}

export const readSettings = (path: string | undefined) => parseSettings(readConfigText(path));

export const readDotenv = (path: string): Environment => parseEnv(readConfigText(path));

/** Returns `directory` and all its ancestors, root first. */
export const listAncestorDirectories = (directory: string): string[] =>
	dirname(directory) === directory ? [directory] : [...listAncestorDirectories(dirname(directory)), directory];

/** Returns each occurrence of an option in `args`: its value and the index of the next argument. */
export const findOptionOccurrences = (args: string[], ...names: string[]) =>
	args.flatMap((argument, index) => {
		if (names.includes(argument)) return [{value: args[index + 1] ?? '', end: index + 2}];
		const name = names.find(name => argument.startsWith(`${name}=`));
		return name ? [{value: argument.slice(name.length + 1), end: index + 1}] : [];
	});

/**
 * Inserts `extraArgs` after the last occurrence of the option so that they override it, or at the start if the option
 * is absent.
 */
export const insertOverridingArgs = (args: string[], names: string[], extraArgs: string[]): string[] =>
	args.toSpliced(findOptionOccurrences(args, ...names).at(-1)?.end ?? 0, 0, ...extraArgs);

export const buildShellSettings = (variables: Record<string, string>, platform?: Platform): AgentSettings => ({
	file: null,
	text: Object.entries(variables)
		.map(([name, value]) => formatExportCommand(name, value, platform))
		.join('\n'),
});

export const buildJsonSettings = (file: string, settings: object): AgentSettings => ({
	file,
	text: JSON.stringify(settings, null, 2),
});
