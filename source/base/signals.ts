import {constants} from 'node:os';
import {isatty} from 'node:tty';

/** GNU nohup redirects all three standard streams away from a terminal. That of macOS and the BSDs leaves stdin. */
const redirectedDescriptors = process.platform === 'linux' ? [0, 1, 2] : [1, 2];

/**
 * Whether to ignore SIGHUP, as `nohup` requests. Node resets an inherited `SIG_IGN` before any script runs, so the only
 * remaining evidence of `nohup` is that the process starts without a terminal on its standard streams.
 */
export const isSighupIgnored = process.platform !== 'win32' && !redirectedDescriptors.some(isatty);

/** Windows defines no number for these signals, although a write to a closed pipe is treated as SIGPIPE. */
const posixSignalNumbers: Partial<Record<NodeJS.Signals, number>> = {SIGQUIT: 3, SIGPIPE: 13};

/** Returns 128 plus the signal number, the shell convention for a process terminated by `signal`. */
export const getSignalExitStatus = (signal: NodeJS.Signals): number =>
	128 + (posixSignalNumbers[signal] ?? constants.signals[signal]);
