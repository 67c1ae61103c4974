import {readFileSync, readlinkSync, statSync} from 'node:fs';
import {setTimeout as sleep} from 'node:timers/promises';
import {isObject} from '../base/json.ts';
import type {JournalWriterId} from '../schema/records.ts';

/** A run appends a record every second, so a journal idle for this long belongs to a run that has ended. */
const idleTimeout_ms = 3000;

/** Maximum amount by which the clock of the writer's machine may lag the local clock. */
const maxClockSkew_ms = 600_000;

const pollInterval_ms = 100;

/** Returns null if Linux's /proc has no such process or the process is a zombie. */
function identifyProcess(pid: number): JournalWriterId | null {
	try {
		const bootId = readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim();
		const stat = readFileSync(`/proc/${pid}/stat`, 'utf8');
		// The command name, in parentheses, can contain spaces. It is followed by the state and, 19 fields later, the start
		// time.
		const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
		if (fields[0] === 'Z') return null;
		return {system: `${bootId} ${readlinkSync('/proc/self/ns/pid')}`, pid, started: fields[19] ?? ''};
	} catch {
		return null;
	}
}

export const getCurrentWriterId = (): JournalWriterId | null => identifyProcess(process.pid);

async function isFileGrowing(path: string): Promise<boolean> {
	const getFileSize = () => statSync(path, {throwIfNoEntry: false})?.size;
	const initialSize = getFileSize();
	for (let waited_ms = 0; waited_ms < idleTimeout_ms; waited_ms += pollInterval_ms) {
		await sleep(pollInterval_ms);
		if (getFileSize() !== initialSize) return true;
	}
	return false;
}

/**
 * Whether the run of an unfinished journal is still in progress. Looks up the process if possible. For another machine
 * or container, or without /proc, checks whether a recent journal grows.
 */
export async function isWriterActive(path: string, writer: unknown, lastRecord_ms: number): Promise<boolean> {
	const currentWriter = getCurrentWriterId();
	if (currentWriter && isObject(writer) && writer.system === currentWriter.system)
		return identifyProcess(Number(writer.pid))?.started === writer.started;
	return Date.now() - lastRecord_ms < maxClockSkew_ms && isFileGrowing(path);
}
