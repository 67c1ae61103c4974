import {setPriority} from 'node:os';

/** On Linux the nice value is per thread, so the UI thread can yield CPU to the measurement thread and the server. */
export function lowerUiPriority(): void {
	try {
		if (process.platform === 'linux') setPriority(10);
	} catch {
		// The thread already has a lower priority.
	}
}
