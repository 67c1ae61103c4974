import type {Clock} from '../../base/clock.ts';

/** A smaller offset change between the wall clock and the monotonic clock is ignored. */
const minClockShift_s = 2;

/** The clock is checked every second, so a gap this long means that the process was suspended. */
const minSuspension_s = 10;

/**
 * `shift_s` is the wall clock's movement relative to the run's monotonic clock, which stops during system sleep on most
 * machines.
 */
export type ClockJump = {before_s: number; stopped_s: number; shift_s: number};

/** Detects system sleep, process suspension and wall-clock changes. */
export class ClockJumpDetector {
	#lastCheck_s: number;
	#offset_s: number;

	constructor(readonly clock: Clock) {
		this.#lastCheck_s = clock.now();
		this.#offset_s = this.#getCurrentOffset();
	}

	toUnixTime(t_s: number): number {
		return t_s + this.#offset_s;
	}

	/** Returns the clock jump since the previous call, or null. */
	detectJump(now_s: number): ClockJump | null {
		const before_s = this.#lastCheck_s;
		this.#lastCheck_s = now_s;
		const stopped_s = now_s - before_s >= minSuspension_s ? now_s - before_s : 0;
		const shift_s = this.#getCurrentOffset() - this.#offset_s;
		if (stopped_s === 0 && Math.abs(shift_s) < minClockShift_s) return null;
		this.#offset_s += shift_s;
		return {before_s, stopped_s, shift_s};
	}

	#getCurrentOffset(): number {
		const {clock} = this;
		return clock.getWallTime ? clock.getWallTime() - clock.now() : clock.toUnixTime(0);
	}
}
