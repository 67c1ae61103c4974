import {execFileSync} from 'node:child_process';
import {readlinkSync} from 'node:fs';
import {getMonotonicMs} from './clock.mjs';

const [controlS, controlQ] = ['\x13', '\x11'];

/**
 * Counts the bytes and screen clears that a dashboard writes. The first frame is distinguished from preceding escape
 * codes by the program name.
 */
export function watchScreen() {
	const screen = {firstFrameMs: null, bytes: 0, clears: 0};
	const onOutput = text => {
		if (text.includes('turnscope')) screen.firstFrameMs ??= getMonotonicMs();
		screen.bytes += Buffer.byteLength(text);
		screen.clears += text.split('\x1b[2J').length - 1;
	};
	return {screen, onOutput};
}

/**
 * Raw mode disables flow control. With flow control re-enabled, Ctrl-S blocks the next write, like a stalled
 * connection.
 */
export function freezeTerminal(child) {
	execFileSync('stty', ['-F', readlinkSync(`/proc/${child.pid}/fd/0`), 'ixon']);
	child.write(controlS);
}

export const resumeTerminal = child => child.write(controlQ);
