import meow from 'meow';
import {UserError} from '../base/errors.ts';
import {formatSuggestion} from '../base/suggest.ts';
import {type Command, formatUsage} from './command-list.ts';
import {type FlagName, type Flags, flagTable} from './flags.ts';

const toCamelCase = (name: string) => name.replace(/-(\w)/g, (_, letter: string) => letter.toUpperCase());

/** Rejects unknown flags, missing values and duplicate flags, all of which meow accepts. */
export function parseArguments(name: string, command: Command, argv: string[]): {input: string[]; flags: Flags} {
	const helpHint = `See turnscope ${name} --help.`;
	const flagsEndIndex = argv.includes('--') ? argv.indexOf('--') : argv.length;
	const flagTokens = argv.slice(0, flagsEndIndex).flatMap(argument => /^--?[a-z][\w-]*(?==|$)/i.exec(argument) ?? []);
	// Runs before any error message echoes an argument, because the argument may be an API key.
	for (const [index, argument] of argv.slice(0, flagsEndIndex).entries()) {
		const nextArgument = argv[index + 1] ?? '';
		if (
			/^--(dst-)?api-key$/.test(argument) &&
			/^-/.test(nextArgument) &&
			!Object.hasOwn(flagTable, nextArgument.slice(2).split('=')[0] ?? '')
		)
			throw new UserError(`Write a key that starts with a dash as ${argument}=KEY.`);
		if (argument === '--header' && /^[\w-]+:?$/.test(nextArgument) && !nextArgument.startsWith('-'))
			throw new UserError("--header takes one quoted word: --header 'Name: value'.");
	}
	for (const argument of flagTokens) {
		const flagName = argument.replace(/^--?/, '');
		if (argument.startsWith('--') && command.flags.includes(flagName as FlagName)) continue;
		throw new UserError(
			`${name} has no flag ${argument}.${formatSuggestion(flagName, command.flags, '--') || ` ${helpHint}`}`,
		);
	}

	const parsed = meow({
		importMeta: import.meta,
		pkg: {name: 'turnscope'},
		argv,
		autoHelp: false,
		autoVersion: false,
		booleanDefault: undefined,
		flags: Object.fromEntries(
			command.flags.map(flag => [
				toCamelCase(flag),
				'value' in flagTable[flag] ? {type: 'string', isMultiple: true} : {type: 'boolean'},
			]),
		),
	});

	const flags: Record<string, unknown> = {};
	for (const flag of command.flags.filter(flag => flagTokens.includes(`--${flag}`))) {
		const definition = flagTable[flag];
		const rawValue: unknown = parsed.flags[toCamelCase(flag)];
		if (!('value' in definition)) {
			flags[flag] = rawValue;
			continue;
		}
		const values = [rawValue ?? []].flat();
		if (values.length === 0 || values.includes(''))
			throw new UserError(`--${flag} needs a value: --${flag} ${definition.value}.`);
		if (values.length > 1 && !('multiple' in definition)) throw new UserError(`--${flag} is given twice. Keep one.`);
		flags[flag] = 'multiple' in definition ? values : values[0];
	}

	if (command.flags.includes('url') && parsed.input.some(argument => /^https?:\/\/|^localhost:/i.test(argument))) {
		throw new UserError(`Give the server's address with --url: turnscope ${name} --url ADDRESS.`);
	}
	const [minArguments, maxArguments] = command.arguments;
	if (parsed.input.length < minArguments || parsed.input.length > maxArguments) {
		const messagePrefix = parsed.input.length < minArguments ? 'Too few' : 'Too many';
		throw new UserError(`${messagePrefix} arguments. Usage: ${formatUsage(command)}. ${helpHint}`);
	}
	return {input: parsed.input, flags: {...flags, originalCommand: {positionals: [name, ...parsed.input], flags}}};
}
