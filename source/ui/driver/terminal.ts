import {Writable} from 'node:stream';
import {diffFrames} from './repaint.ts';

/**
 * Switches to the alternate screen, hides the cursor and disables auto-wrap, so that writing the last cell does not
 * scroll.
 */
const enterScreenSequence = '\u001B[?1049h\u001B[?25l\u001B[?7l';
const leaveScreenSequence = '\u001B[0m\u001B[?7h\u001B[?25h\u001B[?1049l';
const clearScreenSequence = '\u001B[2J';
/** Synchronized output: terminals that support it display everything between these sequences atomically. */
const beginUpdateSequence = '\u001B[?2026h';
const endUpdateSequence = '\u001B[?2026l';
/** Delay before retrying a frame while the terminal has not drained the previous one. */
const retryDelay_ms = 250;

const {stdin, stdout} = process;

/** Node writes to a TTY synchronously, so a stalled terminal would block the thread that saves the result. */
const setBlocking = (blocking: boolean) =>
	(stdout as {_handle?: {setBlocking?(blocking: boolean): void}})._handle?.setBlocking?.(blocking);

const ignoreError = () => {};
const getSize = () => ({columns: stdout.columns || 80, rows: stdout.rows || 24});
const hasBackpressure = () => stdout.writableLength > 0;

export type Terminal = {
	/** Stream to which Ink writes complete frames. Of frames written in the same tick, only the last is painted. */
	frameStream: NodeJS.WriteStream;
	getSize(): {columns: number; rows: number};
	/** True while stdout still has buffered output. */
	hasBackpressure(): boolean;
	getBytesPainted(): number;
	close(): void;
};

type TerminalOptions = {transformFrame(frame: string): string; onResize(): void};

/** Takes control of the terminal until `close` is called or the process exits. */
export function openTerminal({transformFrame, onResize}: TerminalOptions): Terminal {
	let latestFrame = '';
	let displayedLines: string[] | null = null;
	let bytesPainted = 0;
	let isPaintScheduled = false;
	let isOpen = true;

	function drawFrame() {
		if (!isOpen) return;
		if (hasBackpressure()) {
			setTimeout(drawFrame, retryDelay_ms).unref();
			return;
		}
		isPaintScheduled = false;
		const lines = transformFrame(latestFrame).split('\n').slice(0, getSize().rows);
		const output = (displayedLines ? '' : clearScreenSequence) + diffFrames(displayedLines ?? [], lines);
		displayedLines = lines;
		bytesPainted += Buffer.byteLength(output);
		if (output !== '') stdout.write(beginUpdateSequence + output + endUpdateSequence);
	}

	function schedulePaint() {
		if (!isPaintScheduled) queueMicrotask(drawFrame);
		isPaintScheduled = true;
	}

	function handleResize() {
		displayedLines = null;
		onResize();
		schedulePaint();
	}

	function closeTerminal() {
		if (!isOpen) return;
		isOpen = false;
		process.off('exit', closeTerminal);
		stdout.off('resize', handleResize);
		stdout.write(leaveScreenSequence);
		if (!hasBackpressure()) setBlocking(true);
	}

	// A disconnected terminal reports EIO as an error event on stdout or stdin.
	stdout.on('error', ignoreError).on('resize', handleResize);
	stdin.on('error', ignoreError);
	process.on('exit', closeTerminal);
	setBlocking(false);
	stdout.write(enterScreenSequence);

	const frameStream = new Writable({
		decodeStrings: false,
		write(frame: string, _encoding, callback) {
			latestFrame = frame;
			schedulePaint();
			callback();
		},
	});
	Object.defineProperty(frameStream, 'columns', {get: () => getSize().columns});
	return {
		frameStream: frameStream as NodeJS.WriteStream,
		getSize,
		hasBackpressure,
		getBytesPainted: () => bytesPainted,
		close: closeTerminal,
	};
}
