import {existsSync, realpathSync} from 'node:fs';
import {extname} from 'node:path';
import {UserError} from '../base/errors.ts';
import {type OutputContent, writeOutput} from '../base/files/write.ts';
import {formatList} from '../base/format-list.ts';
import {formatSuggestion} from '../base/suggest.ts';
import {sanitizeTerminalText} from '../base/text.ts';
import type {Flags} from './flags.ts';
import type {Host} from './host.ts';
import {printWithBackpressure} from './standard-output.ts';

/** Returns the format given by `--format`, or else by the file extension of `--out`. */
export function resolveFormat<Format extends string>({format, out}: Flags, formats: readonly Format[]): Format {
	const extension = extname(out ?? '')
		.slice(1)
		.toLowerCase();
	const requestedFormat = format?.toLowerCase() ?? (extension === 'xml' ? 'junit' : extension);
	const matchedFormat = formats.find(name => name === requestedFormat);
	if (matchedFormat) return matchedFormat;
	const errorPrefix = format ? `There is no format "${format}".${formatSuggestion(format, [...formats])} ` : '';
	throw new UserError(`${errorPrefix}Give --format ${formatList(formats, 'or')}.`);
}

export function assertOutputIsNotInput(resultPaths: string[], {out}: Flags): void {
	if (out && existsSync(out) && resultPaths.some(path => existsSync(path) && realpathSync(path) === realpathSync(out)))
		throw new UserError(`${out} is the result itself, which an export would destroy. Choose another --out.`);
}

/** Writes `content` to `--out` if set, otherwise to stdout. */
export async function writeExport(content: OutputContent, {out, force}: Flags, host: Host): Promise<void> {
	if (!out) return printWithBackpressure(host, content);
	writeOutput(out, content, {force});
	host.stderr.write(`Saved ${sanitizeTerminalText(out)}\n`);
}
