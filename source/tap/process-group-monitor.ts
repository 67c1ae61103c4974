import {spawn} from 'node:child_process';
import {createInterface} from 'node:readline';

/** Prints the name of each trapped signal, answers each input line with `ack`, and exits at the end of its input. */
const monitorScript = `
for name in "$@"; do trap "echo SIG$name; trapped=1" "$name"; done
while :; do
	trapped=
	if read -r line; then echo ack; elif [ -z "$trapped" ]; then exit; fi
done`;

/** Repeated signals may coalesce differently in the two processes, so they are matched by time and not by count. */
const matchTolerance_ms = 250;

export type ProcessGroupMonitor = {
	/** Call on receipt of `signal`. Resolves to whether the whole process group received it, or to null if unknown. */
	isGroupSignal(signal: NodeJS.Signals): Promise<boolean | null>;
	close(): void;
};

/**
 * Node does not tell whether a signal was sent to this process or to its process group. A shell in the same group
 * does: it receives only the second kind.
 */
export function startProcessGroupMonitor(signals: NodeJS.Signals[]): ProcessGroupMonitor {
	const names = signals.map(signal => signal.slice('SIG'.length));
	const shell = spawn('/bin/sh', ['-c', monitorScript, 'sh', ...names], {env: {}, stdio: ['pipe', 'pipe', 'ignore']});
	const lastReceived_ms = new Map<string, number>();
	const pendingAcks: (() => void)[] = [];
	let isRunning = true;

	function onStopped(signal: NodeJS.Signals | null): void {
		isRunning = false;
		// A signal that arrives before the traps are set ends the shell.
		if (signal) lastReceived_ms.set(signal, performance.now());
		for (const resolve of pendingAcks.splice(0)) resolve();
	}

	shell.on('error', () => onStopped(null)).on('close', (_, signal) => onStopped(signal));
	shell.stdin.on('error', () => {});
	createInterface({input: shell.stdout}).on('line', line => {
		if (line === 'ack') pendingAcks.shift()?.();
		else lastReceived_ms.set(line, performance.now());
	});

	return {
		async isGroupSignal(signal) {
			const received_ms = performance.now();
			// The shell runs a pending trap before it answers.
			if (isRunning) {
				await new Promise<void>(resolve => {
					pendingAcks.push(resolve);
					shell.stdin.write('\n');
				});
			}
			if ((lastReceived_ms.get(signal) ?? Number.NEGATIVE_INFINITY) >= received_ms - matchTolerance_ms) return true;
			return isRunning ? false : null;
		},
		close: () => shell.stdin.end(),
	};
}
