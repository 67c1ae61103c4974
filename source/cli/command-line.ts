import {parseAddress} from '../api/http/address.ts';
import {createRedactor, redactionMask} from '../api/http/secrets.ts';
import {abbreviateHome, formatShellCommand} from '../base/platform.ts';
import {describeExtraBody, parseExtraBody} from '../server/extra-body.ts';
import type {FlagName, Flags} from './flags.ts';

const returnUnchanged = (value: string) => value;
const redactAddress = (value: string) => parseAddress(value, '--url').displayUrl;

/**
 * Allowlist of the flags that affect measurements, each with a formatter that redacts its value. Unlisted flags are not
 * recorded, so a new flag cannot leak a secret.
 */
const recordedFlagFormatters: Partial<Record<FlagName, (value: string) => string>> = {
	url: redactAddress,
	'metrics-url': redactAddress,
	'gpu-url': redactAddress,
	'dst-url': redactAddress,
	header: value => `${/^\s*([\w-]+)\s*[:=]/.exec(value)?.[1] ?? 'Name'}: ${redactionMask}`,
	'extra-body': value => describeExtraBody(parseExtraBody(value), createRedactor([])),
	...Object.fromEntries(
		(
			[
				...['model', 'as', 'agents', 'mode', 'turns', 'set', 'timeout', 'seed', 'repeat', 'label', 'dim'],
				...['require', 'baseline', 'threshold', 'duration'],
			] as const
		).map(name => [name, returnUnchanged]),
	),
};

/**
 * Formats the command line stored in a result, without API keys, passwords, header values, the home directory or the
 * output path.
 */
export function formatCommandLine({originalCommand}: Flags): string | undefined {
	if (!originalCommand) return undefined;
	const flagArguments = Object.entries(recordedFlagFormatters).flatMap(([name, formatValue]) =>
		[originalCommand.flags[name as FlagName] ?? []].flat().flatMap(value => [`--${name}`, formatValue(String(value))]),
	);
	return formatShellCommand(['turnscope', ...originalCommand.positionals, ...flagArguments].map(abbreviateHome));
}
