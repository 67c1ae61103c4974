import {spawn} from 'node:child_process';
import {createInterface} from 'node:readline';
import {getErrorCode} from '../../base/errors.ts';

export class MissingToolError extends Error {}

const commandNotFoundStatus = 127;

/**
 * Runs its arguments with a watchdog that kills the process group when standard input closes. The kernel closes the
 * pipe however this process exits, so even `kill -9` leaves no orphaned tool.
 */
const watchdogScript = `exec 3<&0
"$@" </dev/null 3<&- & tool=$!
{ read -r line <&3; kill -9 0; } >/dev/null 2>&1 & guard=$!
wait $tool; status=$?
kill $guard; wait $guard 2>/dev/null
exit $status`;

function spawnTool(command: string, args: string[]) {
	// On Windows, Node's job object already terminates child processes with their parent.
	if (process.platform === 'win32') return spawn(command, args, {windowsHide: true});
	return spawn('/bin/sh', ['-c', watchdogScript, 'sh', command, ...args], {
		detached: true,
		env: {...process.env, LC_ALL: 'C'},
	});
}

/** Yields a program's output lines. If the program fails, throws an error with its last line. */
export async function* streamToolLines(command: string, args: string[], signal: AbortSignal): AsyncGenerator<string> {
	signal.throwIfAborted();
	const child = spawnTool(command, args);
	const exitPromise = new Promise<number | null>(resolve => {
		child
			.on('close', resolve)
			.on('error', error => resolve(getErrorCode(error) === 'ENOENT' ? commandNotFoundStatus : null));
	});
	let lastLine = '';
	const recordLastLine = (text: string) => {
		lastLine = text.trim().split('\n').at(-1) || lastLine;
	};
	try {
		child.stderr.setEncoding('utf8').on('data', recordLastLine);
		for await (const line of createInterface({input: child.stdout, signal})) {
			recordLastLine(line);
			yield line;
		}
		signal.throwIfAborted();
		const status = await exitPromise;
		if (status === commandNotFoundStatus) throw new MissingToolError(command);
		if (status !== 0) throw new Error(lastLine || `exit status ${status}`);
	} finally {
		if (process.platform === 'win32') child.kill();
		for (const stream of child.stdio) stream?.destroy();
	}
}

export async function readToolOutput(command: string, args: string[], signal: AbortSignal): Promise<string> {
	let text = '';
	for await (const line of streamToolLines(command, args, signal)) text += `${line}\n`;
	return text;
}

const outputDelimiter = 'end of round';

/**
 * Yields the output of `command` every 2 s. A shell loop repeats it, because spawning a process blocks the measuring
 * thread.
 */
export async function* pollCommandOutput(command: string, signal: AbortSignal): AsyncGenerator<string> {
	const loopScript = `set -e; while :; do ${command}; printf '\\n${outputDelimiter}\\n'; sleep 2; done`;
	let output = '';
	for await (const line of streamToolLines('/bin/sh', ['-c', loopScript], signal)) {
		if (line === outputDelimiter) {
			yield output;
			output = '';
		} else output += `${line}\n`;
	}
}
