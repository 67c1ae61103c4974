import {subscribe} from 'node:diagnostics_channel';
import {onTestFinished} from 'vitest';
import {systemClock} from '../../source/base/clock.ts';
import {getSocketActivity, hasPendingWork} from './activity.js';

/** Captured at import, because a test may install fake timers. */
const {setImmediate, setTimeout} = globalThis;

/**
 * Event loop iterations without socket activity after which I/O counts as idle. Bytes sent to a closed socket never
 * arrive.
 */
const idleIterationThresholds = {allRead: 2, someUnread: 200};

/** After this many blocked iterations, pending work is polled once per millisecond to free the CPU core. */
const maxBusyPollIterations = 50;

/** Slightly above the rounding precision of recorded timestamps. */
const tick_s = 1.5e-6;

/**
 * Creates a clock shared by a run and its servers in one process. It is paused while I/O is pending, then advances to
 * the next timer. A test therefore takes only its CPU time, and observes the same timestamps on any machine.
 */
function createVirtualClock() {
	let now_s = 0;
	/** Offset added to the system clock; null until the clock follows real time. */
	let offset_s = null;
	let isTicking = false;
	let isStopped = false;
	let previousActivity = getSocketActivity();
	let undeliverableBytes = previousActivity.unread;
	let idleIterations = 0;
	let blockedIterations = 0;
	/** Sorted by descending due time. */
	const timers = [];
	const realTimers = new Set();

	function isIdle() {
		const activity = getSocketActivity();
		idleIterations = activity.mark === previousActivity.mark ? idleIterations + 1 : 0;
		previousActivity = activity;
		if (
			idleIterations <
			(activity.unread === undeliverableBytes ? idleIterationThresholds.allRead : idleIterationThresholds.someUnread)
		)
			return false;
		idleIterations = 0;
		blockedIterations = hasPendingWork() ? blockedIterations + 1 : 0;
		if (blockedIterations > 0) return false;
		undeliverableBytes = activity.unread;
		return true;
	}

	function advanceIfIdle() {
		isTicking = timers.length > 0;
		if (!isTicking) return;
		if (blockedIterations > maxBusyPollIterations) setTimeout(advanceIfIdle, 1);
		else setImmediate(advanceIfIdle);
		if (!isIdle()) return;
		now_s = Math.max(now_s, timers.at(-1).at_s);
		while (timers.at(-1)?.at_s <= now_s) timers.pop().callback();
	}

	function scheduleRealTimer(timer, seconds) {
		realTimers.add(timer);
		timer.cancel = systemClock.scheduleTimeout(seconds, () => {
			realTimers.delete(timer);
			timer.callback();
		});
	}

	return {
		/** Cancels all timers, so that none leaks into the next test. */
		end() {
			isStopped = true;
			timers.length = 0;
			for (const timer of realTimers) timer.cancel();
		},
		/** Switches to real time, because another process cannot share the virtual clock. */
		followRealTime() {
			offset_s ??= now_s - systemClock.now();
			for (const timer of timers.splice(0).reverse()) scheduleRealTimer(timer, timer.at_s - now_s);
		},
		now() {
			// Timestamps increase strictly, because event order is derived from them.
			now_s += tick_s;
			return offset_s === null ? now_s : systemClock.now() + offset_s;
		},
		toUnixTime: seconds => 1_800_000_000 + seconds,
		scheduleTimeout(seconds, callback) {
			if (isStopped) return () => {};
			// A timer always advances time by at least `tick_s`, so that a loop waiting for a deadline terminates.
			const timer = {at_s: now_s + Math.max(seconds, tick_s), callback};
			if (offset_s === null) {
				timers.splice(timers.findLastIndex(otherTimer => otherTimer.at_s > timer.at_s) + 1, 0, timer);
				if (!isTicking) setImmediate(advanceIfIdle);
				isTicking = true;
			} else scheduleRealTimer(timer, seconds);
			return () => {
				timer.cancel?.();
				realTimers.delete(timer);
				const index = timers.lastIndexOf(timer);
				if (index >= 0) timers.splice(index, 1);
			};
		},
	};
}

let currentClock = null;

// A child process that a test spawns after its servers sends requests to them, and runs in real time.
subscribe('child_process', () => currentClock?.followRealTime());

/** Returns the current test's clock, shared by its servers and runs. */
export function getTestClock() {
	if (!currentClock) {
		const clock = createVirtualClock();
		onTestFinished(() => {
			clock.end();
			currentClock = null;
		});
		currentClock = clock;
	}
	return currentClock;
}

/** Resolves once `predicate` is true, polling every 0.01 s on the test clock. */
export async function waitUntil(predicate, timeout_s = 120) {
	const clock = getTestClock();
	for (
		const deadline_s = clock.now() + timeout_s;
		!predicate();
		await new Promise(resolve => clock.scheduleTimeout(0.01, resolve))
	) {
		if (clock.now() > deadline_s) throw new Error(`Timed out after ${timeout_s} s waiting for condition: ${predicate}`);
	}
}
