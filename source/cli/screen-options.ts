import {getDisplayWidth} from '../render/terminal/lines.ts';
import type {TextOptions} from '../report/blocks.ts';
import {getTextOptions, type Host} from './host.ts';

/**
 * Text options for a report whose summary must remain visible. `rows` is the terminal height minus the next shell
 * prompt and the `trailingLines` printed after the report; it is undefined for a pipe.
 */
export function getScreenOptions(host: Host, trailingLines: string[] = []): TextOptions {
	const {isTTY, rows} = host.stdout;
	const options = getTextOptions(host);
	const trailingRowCount = trailingLines.reduce(
		(total, line) => total + (Math.ceil(getDisplayWidth(line) / options.columns) || 1),
		1,
	);
	return {...options, rows: isTTY && rows ? Math.max(1, rows - trailingRowCount) : undefined};
}
