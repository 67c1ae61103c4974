import {sanitizeTerminalText} from '../base/text.ts';
import type {TextOptions} from '../report/blocks.ts';
import {formatSummaryReport} from '../report/summary.ts';
import {serializeResult} from '../results/store/save.ts';
import type {SavedRun} from '../run/start-run.ts';
import type {Flags} from './flags.ts';
import type {Host} from './host.ts';
import {getScreenOptions} from './screen-options.ts';
import {printWithBackpressure} from './standard-output.ts';

type PrintOutcomeOptions = {
	formatReport?: (options: TextOptions) => string;
	trailingLines?: string[];
	/** A line for standard error. */
	notice?: string | null;
};

/** Prints the final report and the result path to the scrollback, followed by `trailingLines`. */
export async function printOutcome(
	{result, path, saveWarning}: SavedRun,
	flags: Flags,
	host: Host,
	{
		formatReport = options => formatSummaryReport(result, options),
		trailingLines = [],
		notice,
	}: PrintOutcomeOptions = {},
): Promise<void> {
	const errorLines = [
		result.status === 'failed' && `turnscope: ${sanitizeTerminalText(result.status_reason ?? '')}.`,
		saveWarning &&
			`turnscope: ${sanitizeTerminalText(saveWarning)}${path ? '' : ' No other path is writable, so it is printed.'}`,
		notice && `turnscope: ${sanitizeTerminalText(notice)}`,
	].flatMap(line => line || []);
	const savedPathLines = path ? [`Saved ${sanitizeTerminalText(path)}`] : [];
	const options = getScreenOptions(host, [...errorLines, ...savedPathLines, ...trailingLines]);
	if (!flags.json) host.stdout.write(`${formatReport(options).trimEnd()}\n`);
	for (const line of errorLines) host.stderr.write(`${line}\n`);
	if (flags.json || !path) await printWithBackpressure(host, serializeResult(result));
	for (const line of [...savedPathLines, ...trailingLines]) host[flags.json ? 'stderr' : 'stdout'].write(`${line}\n`);
}
