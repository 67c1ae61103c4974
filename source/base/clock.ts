/** Time source of a run. Tests inject a fake clock. */
export type Clock = {
	/** Monotonic time in seconds. */
	now(): number;
	/** Converts a value returned by `now` to Unix time in seconds. */
	toUnixTime(seconds: number): number;
	/** Current system time as Unix seconds. Unlike `toUnixTime`, it reflects system suspend and clock adjustments. */
	getWallTime?(): number;
	/** Invokes `callback` once after `seconds`. Returns a function that cancels the timer. */
	scheduleTimeout(seconds: number, callback: () => void): () => void;
};

/** Maximum `setTimeout` delay; a larger value fires immediately. */
const maxTimerDelay_ms = 2 ** 31 - 1;

export const systemClock: Clock = {
	now: () => performance.now() / 1000,
	toUnixTime: seconds => performance.timeOrigin / 1000 + seconds,
	getWallTime: () => Date.now() / 1000,
	scheduleTimeout(seconds, callback) {
		const timer = setTimeout(callback, Math.min(Math.max(0, seconds) * 1000, maxTimerDelay_ms));
		return () => clearTimeout(timer);
	},
};

/** Wraps `clock` so that `now` is 0 at the time of this call. */
export function createRelativeClock(clock: Clock): Clock {
	const start_s = clock.now();
	return {...clock, now: () => clock.now() - start_s, toUnixTime: seconds => clock.toUnixTime(start_s + seconds)};
}

/** Resolves after `seconds`, or as soon as `signal` aborts. */
export function sleep(clock: Clock, seconds: number, signal: AbortSignal): Promise<void> {
	return new Promise(resolve => {
		if (seconds <= 0 || signal.aborted) return resolve();
		const finishSleep = () => {
			cancelTimer();
			signal.removeEventListener('abort', finishSleep);
			resolve();
		};
		const cancelTimer = clock.scheduleTimeout(seconds, finishSleep);
		signal.addEventListener('abort', finishSleep);
	});
}

/** Invokes `callback` at an interval of `seconds`. Returns a function that cancels the interval. */
export function scheduleInterval(clock: Clock, seconds: number, callback: () => void): () => void {
	const handleTick = () => {
		cancelTimer = clock.scheduleTimeout(seconds, handleTick);
		callback();
	};
	let cancelTimer = clock.scheduleTimeout(seconds, handleTick);
	return () => cancelTimer();
}
