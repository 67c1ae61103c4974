import type {Command} from '../command-list.ts';
import type {Flags} from '../flags.ts';
import type {Host} from '../host.ts';
import {getConfigurationDirectory} from '../user-directories.ts';
import {addDefaultLocation, applyDefaults} from './defaults.ts';
import {readConfiguration} from './read.ts';

/** Runs `command` with the defaults of the user's configuration file, and resolves to its exit status. */
export async function runWithDefaults(command: Command, input: string[], flags: Flags, host: Host): Promise<number> {
	const configuration = command.ignoresConfiguration ? null : await readConfiguration(getConfigurationDirectory(host));
	const {default: runCommand} = await command.load();
	if (!configuration) return runCommand(input, flags, host);
	const mergedFlags = applyDefaults(flags, configuration, command, host);
	try {
		return await runCommand(input, mergedFlags, host);
	} catch (error) {
		throw addDefaultLocation(error, mergedFlags, configuration);
	}
}
