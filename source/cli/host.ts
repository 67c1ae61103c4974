import type {Clock} from '../base/clock.ts';
import {getErrorCode} from '../base/errors.ts';
import {isSighupIgnored} from '../base/signals.ts';

type OutputStream = {
	write(chunk: string | Uint8Array, callback?: (error?: Error | null) => void): unknown;
	isTTY?: boolean;
	columns?: number;
	rows?: number;
};

/** A command's interface to the process: streams, environment and signals. Tests inject a fake. */
export type Host = {
	stdout: OutputStream;
	stderr: OutputStream;
	environment: Record<string, string | undefined>;
	/** If set, the run measures in the current thread using this clock. */
	clock?: Clock;
	/** Registers `listener` for all termination signals, for the remaining lifetime of the process. */
	onSignal(listener: (signal: NodeJS.Signals) => void): void;
	/** Registers `listener` for uncaught exceptions. Returns a function that unregisters it. */
	onCrash(listener: (error: unknown) => void): () => void;
};

/**
 * On Windows, closing the console raises SIGHUP and Ctrl-Break raises SIGBREAK. Listening for a signal that the
 * platform lacks is harmless.
 */
const stopSignals = ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT', 'SIGBREAK'] as const;

/**
 * Node ignores SIGPIPE and SIGHUP here, and reports their causes as write errors. On Windows a closed pipe has the code
 * EOF.
 */
const signalByWriteErrorCode: Record<string, NodeJS.Signals> = {EPIPE: 'SIGPIPE', EOF: 'SIGPIPE', EIO: 'SIGHUP'};

export const createProcessHost = (): Host => ({
	stdout: process.stdout,
	stderr: process.stderr,
	environment: process.env,
	onSignal(listener) {
		for (const signal of stopSignals) process.on(signal, signal === 'SIGHUP' && isSighupIgnored ? () => {} : listener);
		process.stdout.on('error', error => {
			const signal = signalByWriteErrorCode[getErrorCode(error) ?? ''];
			if (signal) listener(signal);
		});
	},
	onCrash(listener) {
		process.on('uncaughtException', listener);
		return () => process.off('uncaughtException', listener);
	},
});

const hasTerminal = ({stdout, environment}: Host) => Boolean(stdout.isTTY) && environment.TERM !== 'dumb';

export const shouldShowDashboard = (host: Host, {plain, json}: {plain?: boolean; json?: boolean}): boolean =>
	!plain && !json && hasTerminal(host);

/**
 * Width and colour options for tables and summaries on stdout. A pipe gets 160 columns, enough for every table column.
 */
export const getTextOptions = (host: Host): {columns: number; color: boolean} => ({
	columns: host.stdout.isTTY ? host.stdout.columns || 80 : 160,
	color: hasTerminal(host) && !host.environment.NO_COLOR,
});
