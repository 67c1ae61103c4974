import {launchCommand} from './launch.mjs';
import {formatNumber} from './table.mjs';

/** The three output modes of a command, keyed by column heading. */
const outputModes = {
	'In a terminal': {args: [], terminal: true},
	'`--plain`': {args: ['--plain']},
	'`--json`': {args: ['--json']},
};

/** Launches turnscope in one output mode. With the `leaves` option, sends `q` as soon as the first frame is drawn. */
export function launchInOutputMode(bench, {args, terminal}, command, {leaves: quitsAfterFirstFrame = false} = {}) {
	const endOfFrame = '\x1b[?2026l';
	const onOutput = text => quitsAfterFirstFrame && text.includes(endOfFrame) && launched.child.write('q');
	const options = {folder: bench.home, terminal, onOutput, sampleMs: 20};
	const launched = launchCommand(bench, [...bench.tool('turnscope').program, ...command, ...args], options);
	return launched;
}

/** Fills a row with the result of `measure` in each output mode: a metric value and the peak memory. */
export function fillOutputModeRow(bench, label, measure) {
	return bench.row(label, Object.keys(outputModes), async () => {
		const cells = [];
		for (const outputMode of Object.values(outputModes)) {
			const {value, peakBytes} = await measure(outputMode);
			cells.push(`${formatNumber(value)} / ${formatNumber(peakBytes / 1e6)}`);
		}
		return cells;
	});
}
