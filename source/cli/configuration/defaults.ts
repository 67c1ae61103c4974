/** Merges the configuration file's defaults into the flags of a command. */
import {isSameServer, parseAddress} from '../../api/http/address.ts';
import {UserError} from '../../base/errors.ts';
import {normalizeKeyName} from '../../base/text.ts';
import type {Command} from '../command-list.ts';
import type {FlagName, Flags, FlagValues} from '../flags.ts';
import type {Host} from '../host.ts';
import {resolveServerAndKey} from '../server-selection.ts';
import type {Configuration} from './read.ts';

/** The flag that names the only server to which each credential may be sent. */
const addressFlagsByCredential: Partial<Record<FlagName, 'url' | 'dst-url'>> = {
	'api-key': 'url',
	header: 'url',
	'dst-api-key': 'dst-url',
};

/** These flags describe the server at the file's `url`, so they do not apply to another server. */
const serverSpecificFlags: FlagName[] = [
	'api-key',
	'header',
	'model',
	'metrics-url',
	'gpu-url',
	'dst-url',
	'dst-api-key',
	'ca-file',
	'insecure',
	'extra-body',
];

/** Repeatable flags of named entries. The command line replaces the entries of the same name. */
const namedEntryFlags: FlagName[] = ['header', 'set', 'dim', 'require'];

const getEntryName = (entry: string) => normalizeKeyName(entry.split(/[:=]/, 1)[0] ?? '');

function assertCredentialsHaveAddress({flags, locations}: Configuration): void {
	for (const [name, addressFlag] of Object.entries(addressFlagsByCredential)) {
		if (name in flags && !flags[addressFlag])
			throw new UserError(
				`${locations[name as FlagName]}: ${name} is sent only to the file's ${addressFlag}, and the file has none. Add ${addressFlag}.`,
			);
	}
}

/** Lists the defaults that the command line or an environment variable overrides, or that are for another server. */
function listInapplicableFlags({flags: defaults, locations}: Configuration, flags: Flags, host: Host): FlagName[] {
	const {server, key} = resolveServerAndKey(flags, host);
	const isOtherServer = (name: 'url' | 'dst-url', address = server) =>
		address && defaults[name] && !isSameServer(address, parseAddress(defaults[name], `${locations[name]}: ${name}`));
	const destination = flags['dst-url'] ? parseAddress(flags['dst-url'], '--dst-url') : null;
	const setKeys = (flags.set ?? []).map(getEntryName);
	const groups: [condition: unknown, names: FlagName[]][] = [
		[server, ['url']],
		[key ?? server?.credentials, ['api-key']],
		[isOtherServer('url'), serverSpecificFlags],
		[isOtherServer('dst-url', destination), ['dst-api-key']],
		[flags.port ?? flags.listen, ['port', 'listen']],
		[true, (['as', 'agents', 'mode', 'turns'] as const).filter(name => setKeys.includes(name))],
	];
	return groups.flatMap(([condition, names]) => (condition ? names : []));
}

/** Returns `flags` with the defaults that apply to `command`, which `configuredFlags` also lists. */
export function applyDefaults(flags: Flags, configuration: Configuration, command: Command, host: Host): Flags {
	assertCredentialsHaveAddress(configuration);
	const inapplicableFlags = command.flags.includes('url') ? listInapplicableFlags(configuration, flags, host) : [];
	const configuredFlags: Record<string, unknown> = {};
	const mergedFlags: Record<string, unknown> = {};
	for (const name of command.flags.filter(flagName => !command.flagsWithoutDefault?.includes(flagName))) {
		const [defaultValue, value] = [configuration.flags[name], flags[name]];
		if (defaultValue === undefined || inapplicableFlags.includes(name)) continue;
		if (value === undefined) {
			configuredFlags[name] = mergedFlags[name] = defaultValue;
		} else if (namedEntryFlags.includes(name) && Array.isArray(value) && Array.isArray(defaultValue)) {
			const entries = defaultValue.filter(entry => !value.map(getEntryName).includes(getEntryName(entry)));
			configuredFlags[name] = entries;
			mergedFlags[name] = [...entries, ...value];
		}
	}
	const {originalCommand} = flags;
	return {
		...flags,
		...(mergedFlags as FlagValues),
		configuredFlags,
		originalCommand: originalCommand && {...originalCommand, flags: {...originalCommand.flags, ...mergedFlags}},
	};
}

/** If `error` names a flag whose value came from the configuration file, adds the location of that value. */
export function addDefaultLocation(error: unknown, {configuredFlags = {}}: Flags, {locations}: Configuration): unknown {
	if (!(error instanceof UserError)) return error;
	const mentionedFlags: string[] = error.message.match(/(?<=--)[\w-]+/g) ?? [];
	const name = (Object.keys(configuredFlags) as FlagName[]).find(flagName => mentionedFlags.includes(flagName));
	return name ? new UserError(error.message, error.errorKind, `--${name} is set in ${locations[name]}.`) : error;
}
