import {writeFileSync} from 'node:fs';
import {Socket} from 'node:net';
import {getErrorCode} from '../base/errors.ts';
import {batchIntoChunks, describeFileError, type OutputContent} from '../base/files/write.ts';
import {isLegacyConsole, replaceUnsupportedGlyphs} from './console-glyphs.ts';
import {exitStatus} from './exit-status.ts';
import type {Host} from './host.ts';

/**
 * True if the reader closed the pipe (as `head` does) or the terminal hung up. Discarding the remaining output is then
 * not an error.
 */
const isHangUp = (error: unknown) =>
	['EPIPE', 'EOF', 'ECONNRESET'].includes(getErrorCode(error) ?? '') ||
	(getErrorCode(error) === 'EIO' && process.stdout.isTTY);

/**
 * Node issues one write to a file-backed stdout and ignores short writes, so a full disk would truncate the output
 * silently.
 */
function writeCompleteChunk(chunk: Buffer, _encoding: string, callback: (error?: Error) => void): void {
	try {
		writeFileSync(process.stdout.fd, chunk);
	} catch (error) {
		callback(error as Error);
		return;
	}
	callback();
}

/** Replaces unsupported glyphs in all stdout writes, so that the dashboard and summaries can use a single glyph set. */
function installGlyphFallback(stdout: NodeJS.WriteStream): void {
	const originalWrite = stdout._write.bind(stdout);
	stdout._write = (chunk, encoding, callback) =>
		originalWrite(typeof chunk === 'string' ? replaceUnsupportedGlyphs(chunk) : chunk, encoding, callback);
	// Disables `_writev`, which would flush queued writes without the glyph replacement in `_write`.
	Object.assign(stdout, {_writev: null});
}

/**
 * Makes a stdout write error set a failing exit status without terminating the process, which may still have a result
 * to save.
 */
export function guardStandardOutput(): void {
	const stdout: NodeJS.WritableStream = process.stdout;
	if (!(stdout instanceof Socket)) process.stdout._write = writeCompleteChunk;
	if (process.stdout.isTTY && isLegacyConsole(process.env, process.platform)) installGlyphFallback(process.stdout);

	let isReported = false;
	stdout.on('error', error => {
		if (isReported || isHangUp(error)) return;
		isReported = true;
		process.stderr.write(
			`turnscope: Cannot write to standard output: ${describeFileError(error)}. The output is incomplete: send it elsewhere.\n`,
		);
		process.on('exit', () => {
			process.exitCode ||= exitStatus.badInput;
		});
	});
}

/** Prints `content` of any length, waiting for each chunk to be written. Stops at the first stdout error. */
export async function printWithBackpressure({stdout}: Host, content: OutputContent): Promise<void> {
	for (const chunk of batchIntoChunks(content)) {
		const writeError = await new Promise(resolve => stdout.write(chunk, resolve));
		if (writeError) return;
	}
}
