import {spawnSync} from 'node:child_process';
import {mkdtempSync, rmSync, writeFileSync} from 'node:fs';
import {homedir, tmpdir} from 'node:os';
import {join} from 'node:path';
import {normalizeSpawnCommand} from 'tinyexec';
import {getErrorCode, UserError} from '../base/errors.ts';
import type {Platform} from '../base/platform.ts';
import type {AgentProfile} from './agent.ts';
import {allAgents} from './all-agents.ts';
import type {Endpoint, Environment, RedirectionContext} from './endpoint-config.ts';
import {redirectAllSdks} from './sdk-environment.ts';

/** Wrapper programs that execute a command given in their arguments. */
const wrapperPrograms = new Set([
	'npx',
	'bunx',
	'pnpx',
	'npm',
	'pnpm',
	'yarn',
	'bun',
	'node',
	'env',
	'time',
	'timeout',
	'nice',
]);

const getProgramName = (argument: string) =>
	argument
		.replace(/^.*[\\/]/, '')
		.replace(/\.(exe|cmd|bat|[cm]?js)$/i, '')
		.toLowerCase();

const getReleases = (agent: AgentProfile) => [agent, ...(agent.aliases ?? [])];

function matchesAgentCommand(
	{program, npmPackage}: Pick<AgentProfile, 'program' | 'npmPackage'>,
	argument: string,
): boolean {
	const path = `/${argument.replaceAll('\\', '/')}/`;
	return getProgramName(argument) === program || path.includes(`/${npmPackage}/`) || path.includes(`/${npmPackage}@`);
}

/** Matches an argument of the wrapper itself: an option, a variable assignment, a duration or a subcommand. */
const wrapperArgumentPattern = /^(-|\w+=|[\d.]+[smhd]?$|(exec|x|dlx|run)$)/;
/** Matches an option that may take the next argument as its value. */
const optionWithValuePattern = /^(?!(--|-y|--yes)$)-[^=]*$/;
const packageOptions = ['-p', '--package'];

/**
 * Finds the agent that `command` starts and the index of the argument that names it. The search stops at the first
 * non-wrapper program, whose arguments may match an agent name, as in `--model qwen`.
 */
function findAgent(command: string[]): {agent: AgentProfile; index: number} | null {
	for (const [index, argument] of command.entries()) {
		if (wrapperPrograms.has(getProgramName(argument)) || (index > 0 && wrapperArgumentPattern.test(argument))) continue;
		const previousArgument = command[index - 1] ?? '';
		const agent = allAgents.find(agent => getReleases(agent).some(release => matchesAgentCommand(release, argument)));
		// In `npx -p PACKAGE COMMAND`, the agent's own arguments follow the command.
		const isPackageOptionValue =
			agent &&
			packageOptions.includes(previousArgument) &&
			getReleases(agent).some(({npmPackage}) => argument.startsWith(npmPackage));
		if (agent && !isPackageOptionValue) return {agent, index};
		if (!optionWithValuePattern.test(previousArgument)) break;
	}
	return null;
}

const queryTimeout_s = 60;

function captureStdout([program = '', ...args]: string[], {env, cwd}: Pick<RedirectionContext, 'env' | 'cwd'>): string {
	const call = normalizeSpawnCommand(program, args, {env, cwd, stdio: ['ignore', 'pipe', 'ignore']});
	const {stdout, error} = spawnSync(call.command, call.args, {...call.options, timeout: queryTimeout_s * 1000});
	if (getErrorCode(error) === 'ETIMEDOUT') {
		throw new UserError(
			`"${program}" did not respond to ${args.at(-1)} within ${queryTimeout_s} s. Run it once without the tap.`,
		);
	}
	return stdout?.toString() ?? '';
}

/** Adds the host of `url` to NO_PROXY, because a remote proxy cannot reach a local address. */
function buildNoProxyVariables(url: string, env: Environment): Environment {
	if (!Object.keys(env).some(name => /^(https?|all)_proxy$/i.test(name))) return {};
	const existingNoProxy = env.no_proxy || env.NO_PROXY;
	const hosts =
		existingNoProxy === '*' ? existingNoProxy : [existingNoProxy, new URL(url).hostname].filter(Boolean).join(',');
	return {NO_PROXY: hosts, no_proxy: hosts};
}

export type PreparedLaunch = {
	/** `null` for any other program, which receives the standard base-URL variables. */
	agent: AgentProfile | null;
	/** Whether the agent was already configured for this server. If not, its API key comes from `apiKeyVariable`. */
	isConfigured: boolean;
	command: string[];
	/** The complete environment of the child process. */
	env: Environment;
	/** For any other program: the variables that it does not get, as their values belong to another server. */
	withheldVariables: string[];
	/** Removes the temporary files. Call it after the program exits. */
	cleanUp: () => void;
};

type LaunchOptions = Endpoint & Pick<RedirectionContext, 'serverUrl' | 'env' | 'cwd'> & {platform?: Platform};

/**
 * Prepares one run of `command` that sends requests to `url` instead of `serverUrl`. Saved settings are never modified.
 */
export function prepareLaunch(command: string[], options: LaunchOptions): PreparedLaunch {
	const env = {...options.env, ...buildNoProxyVariables(options.url, options.env)};
	const agentMatch = findAgent(command);
	if (!agentMatch) {
		const {env: sdkEnv, withheldVariables} = redirectAllSdks(options);
		return {agent: null, isConfigured: false, command, env: {...env, ...sdkEnv}, withheldVariables, cleanUp() {}};
	}

	const {agent, index} = agentMatch;
	const tempDirectory = mkdtempSync(join(tmpdir(), 'turnscope-'));
	const {platform = process.platform} = options;
	// Git Bash also sets HOME on Windows, but the agents ignore it there.
	const home = (platform === 'win32' ? env.USERPROFILE : env.HOME) || homedir();
	const [prefix, args] = [command.slice(0, index + 1), command.slice(index + 1)];
	const queryProgram = (option: string) => captureStdout([...prefix, option], options);
	const cleanUp = () => rmSync(tempDirectory, {recursive: true, force: true});
	try {
		const redirection = agent.buildRedirection({...options, args, home, platform, tempDirectory, queryProgram});
		for (const [path, text] of Object.entries(redirection.files ?? {})) writeFileSync(path, text, {mode: 0o600});
		return {
			agent,
			isConfigured: redirection.isConfigured,
			command: [...prefix, ...redirection.args],
			env: {...env, ...redirection.env},
			withheldVariables: [],
			cleanUp,
		};
	} catch (error) {
		cleanUp();
		throw error;
	}
}
