import {type ChildProcess, spawn} from 'node:child_process';
import {once} from 'node:events';
import {accessSync, constants, statSync} from 'node:fs';
import {delimiter, resolve} from 'node:path';
import {isatty} from 'node:tty';
import {normalizeSpawnCommand} from 'tinyexec';
import type {PreparedLaunch} from '../agents/launch.ts';
import {getErrorCode, getErrorMessage, UserError} from '../base/errors.ts';
import type {Platform} from '../base/platform.ts';
import {getSignalExitStatus, isSighupIgnored} from '../base/signals.ts';
import {startProcessGroupMonitor} from './process-group-monitor.ts';

const spawnErrorMessages: Record<string, string> = {
	ENOENT: 'there is no such command. Check its name, or give its whole path',
	EACCES: 'it is not a program that this user may run',
};

/** The terminal sends these signals to both the agent process and the tap. */
const keyboardSignals: NodeJS.Signals[] = ['SIGINT', 'SIGQUIT'];

/** The caller receives these and gives them to `forwardSignal`. */
const stopSignals: NodeJS.Signals[] = [...keyboardSignals, 'SIGTERM', 'SIGHUP'];

/** The tap itself has no use for these, so they go only to the agent. */
const agentOnlySignals: NodeJS.Signals[] = [
	'SIGUSR1',
	'SIGUSR2',
	'SIGALRM',
	...(isSighupIgnored ? ['SIGHUP' as const] : []),
];

/**
 * On Windows every signal comes from the console, which also delivers it to the agent. Forwarding it would kill the
 * agent.
 */
export const isSignalDeliveredDirectly = (signal: NodeJS.Signals, hasTerminal: boolean, platform: Platform): boolean =>
	platform === 'win32' || (hasTerminal && keyboardSignals.includes(signal));

function isExecutableFile(path: string): boolean {
	try {
		accessSync(path, constants.X_OK);
		return statSync(path).isFile();
	} catch {
		return false;
	}
}

const isRunnable = (program: string, {PATH = ''}: PreparedLaunch['env']) =>
	(program.includes('/') ? ['.'] : PATH.split(delimiter)).some(directory =>
		isExecutableFile(resolve(directory, program)),
	);

/** A program that has started its own process group, as `timeout` does, no longer receives the signals of this one. */
function isProcessGroupLeader({pid}: ChildProcess): boolean {
	try {
		return pid !== undefined && process.kill(-pid, 0);
	} catch {
		return false;
	}
}

/** On Windows npm installs a command as a .cmd file, which only cmd.exe can run, so `args` are quoted for cmd.exe. */
function spawnProgram(program: string, args: string[], env: PreparedLaunch['env']) {
	// Node starts a child with default signal dispositions. A program that cannot run is spawned directly, for its error code.
	if (isSighupIgnored && isRunnable('nohup', env) && isRunnable(program, env))
		return spawn('nohup', ['--', program, ...args], {env, stdio: 'inherit'});
	const invocation = normalizeSpawnCommand(program, args, {env, stdio: 'inherit'});
	// cmd.exe terminates the command at a line break, regardless of quoting.
	if (invocation.options.windowsVerbatimArguments && args.some(argument => /[\r\n]/.test(argument)))
		throw new Error('Windows cannot give it an argument with a line break. Give that text on standard input');
	return spawn(invocation.command, invocation.args, invocation.options);
}

/**
 * Spawns a program with inherited stdio. `exited` resolves to its exit status, using the shell convention for signals.
 */
export function startAgent({command: [program = '', ...args], env, cleanUp}: PreparedLaunch) {
	const hasTerminal = [0, 1, 2].some(isatty);
	const isPosix = process.platform !== 'win32';
	const monitor = isPosix ? startProcessGroupMonitor([...stopSignals, ...agentOnlySignals]) : null;
	let child: ChildProcess | undefined;

	/** Sends `signal` to the agent, unless the agent has received it as a member of the process group. */
	async function forwardSignal(signal: NodeJS.Signals): Promise<void> {
		const isGroupSignal =
			(await monitor?.isGroupSignal(signal)) ?? isSignalDeliveredDirectly(signal, hasTerminal, process.platform);
		if (child && (!isGroupSignal || (isPosix && isProcessGroupLeader(child)))) child.kill(signal);
	}

	if (isPosix) for (const signal of agentOnlySignals) process.on(signal, forwardSignal);

	async function runProcess(): Promise<number> {
		try {
			child = spawnProgram(program, args, env);
			const [status, signal] = await once(child, 'exit');
			return status ?? getSignalExitStatus(signal);
		} catch (error) {
			throw new UserError(
				`Cannot start "${program}": ${spawnErrorMessages[getErrorCode(error) ?? ''] ?? getErrorMessage(error)}.`,
			);
		} finally {
			monitor?.close();
			cleanUp();
		}
	}

	return {exited: runProcess(), forwardSignal};
}
