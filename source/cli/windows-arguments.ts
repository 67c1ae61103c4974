import {readdirSync} from 'node:fs';
import {expandHome, type Platform} from '../base/platform.ts';
import {flagTable} from './flags.ts';

function listDirectory(directory: string): string[] {
	try {
		return readdirSync(directory || '.').sort();
	} catch {
		return [];
	}
}

/**
 * Expands * and ?, the only Windows wildcards, in the last path segment. An `argument` that matches no file is returned
 * unchanged.
 */
function expandGlob(argument: string): string[] {
	const name = argument.split(/[/\\]/).at(-1) ?? '';
	if (!/[*?]/.test(name)) return [argument];
	const directory = argument.slice(0, -name.length);
	const escaped = name.replace(/[.+^$()[\]{}|]/g, '\\$&');
	const pattern = new RegExp(`^${escaped.replaceAll('?', '.').replace(/\*+/g, '.*')}$`, 'i');
	const matches = listDirectory(directory).filter(entryName => pattern.test(entryName));
	return matches.length > 0 ? matches.map(match => directory + match) : [argument];
}

/** Through npm's .ps1 shim, PowerShell converts an unquoted list such as 1,2,4 into one space-separated argument. */
function restoreCommas(argument: string, index: number, args: string[]): string {
	const flag = args[index - 1] ?? '';
	const isList = ['--agents', '--mode', '--as'].includes(flag)
		? /^[\w-]+( [\w-]+)+$/.test(argument)
		: flag === '--set' && /^[\w.]+=([\d.]+[km]?|warm|cold)( ([\d.]+[km]?|warm|cold))+$/i.test(argument);
	return isList ? argument.replaceAll(' ', ',') : argument;
}

const isValueFlag = (argument: string) =>
	Object.entries(flagTable).some(([name, flag]) => argument === `--${name}` && 'value' in flag);

/**
 * PowerShell also drops the first `--`. `tap` has no positional arguments of its own, so the first positional starts
 * the agent's command.
 */
function restoreCommandSeparator(args: string[]): string[] {
	if (args[0] !== 'tap') return args;
	const isPositional = (argument: string, index: number) =>
		index > 0 && !argument.startsWith('-') && !isValueFlag(args[index - 1] ?? '');
	const commandIndex = args.findIndex((argument, index) => argument === '--' || isPositional(argument, index));
	// An address without --url is not treated as a command, so that argument parsing can report the missing flag.
	const isCommand = commandIndex !== -1 && !/^(--$|\d+$)|:(\/\/|\d)/.test(args[commandIndex] ?? '');
	return isCommand ? args.toSpliced(commandIndex, 0, '--') : args;
}

/**
 * Expands ~ and wildcards as a Unix shell would, because cmd and PowerShell do not. Arguments after `--` belong to
 * another program and are unchanged.
 */
export function expandWindowsArguments(rawArgs: string[], platform: Platform = process.platform): string[] {
	if (platform !== 'win32') return rawArgs;
	const args = restoreCommandSeparator(rawArgs);
	const separatorIndex = args.includes('--') ? args.indexOf('--') : args.length;
	const turnscopeArgs = args.slice(0, separatorIndex).map(restoreCommas);
	return [...turnscopeArgs.flatMap(argument => expandGlob(expandHome(argument))), ...args.slice(separatorIndex)];
}
