import {closeSync} from 'node:fs';
import {isatty} from 'node:tty';
import {version} from '../../package.json';
import {getErrorMessage, UserError} from '../base/errors.ts';
import {formatSuggestion} from '../base/suggest.ts';
import {sanitizeTerminalText} from '../base/text.ts';
import {commands} from './command-list.ts';
import {exitStatus, exitStatusByErrorKind} from './exit-status.ts';
import {formatCommandHelp, formatHelpOverview} from './help.ts';
import {createProcessHost, type Host} from './host.ts';
import {guardStandardOutput} from './standard-output.ts';
import {expandWindowsArguments} from './windows-arguments.ts';

async function dispatchCommand(argv: string[], host: Host): Promise<number> {
	const printAndSucceed = (text: string) => {
		host.stdout.write(`${text}\n`);
		return exitStatus.done;
	};
	const [commandName = '--help', ...remainingArgs] = argv;
	if (commandName === '--version') return printAndSucceed(version);
	if (commandName === 'help' && remainingArgs[0]) return dispatchCommand([remainingArgs[0], '--help'], host);
	if (['help', '--help', '-h'].includes(commandName)) return printAndSucceed(formatHelpOverview());
	if (commandName.startsWith('-')) return dispatchCommand(['run', ...argv], host);

	const command = Object.hasOwn(commands, commandName) ? commands[commandName] : undefined;
	if (/[:@]/.test(commandName))
		throw new UserError("Give the server's address with --url: turnscope run --url ADDRESS.");
	if (!command) {
		throw new UserError(
			`There is no command "${commandName}".${formatSuggestion(commandName, Object.keys(commands)) || ' See turnscope --help.'}`,
		);
	}
	const separatorIndex =
		command.takesCommand && remainingArgs.includes('--') ? remainingArgs.indexOf('--') : remainingArgs.length;
	const commandArgs = remainingArgs.slice(0, separatorIndex);
	if (commandArgs.includes('--help') || commandArgs.includes('-h')) return printAndSucceed(formatCommandHelp(command));

	const {parseArguments} = await import('./arguments.ts');
	const {input, flags} = parseArguments(commandName, command, commandArgs);
	const {runWithDefaults} = await import('./configuration/run-with-defaults.ts');
	return runWithDefaults(command, [...input, ...remainingArgs.slice(separatorIndex + 1)], flags, host);
}

/** Runs the command in `argv` and resolves to its exit status. */
export async function runCommand(argv: string[], host: Host): Promise<number> {
	try {
		return await dispatchCommand(argv, host);
	} catch (error) {
		const message = getErrorMessage(error).split('\n').map(sanitizeTerminalText).join('\n');
		host.stderr.write(`turnscope: ${error instanceof UserError ? '' : 'unexpected error: '}${message}\n`);
		return exitStatusByErrorKind[error instanceof UserError ? error.errorKind : 'turnscope'];
	}
}

/** Runs the command in `process.argv` and sets the process exit code. */
export async function runCli(): Promise<void> {
	// A closed pipe or a terminal hangup must not terminate the process before the result is saved.
	process.stderr.on('error', () => {});
	guardStandardOutput();

	// At exit Node resets every open TTY descriptor, and aborts with a core dump if the terminal has hung up.
	const ttyDescriptors = [0, 1, 2].filter(isatty);
	process.on('exit', () => {
		for (const descriptor of ttyDescriptors) if (!isatty(descriptor)) closeSync(descriptor);
	});

	process.exitCode = await runCommand(expandWindowsArguments(process.argv.slice(2)), createProcessHost());
}
