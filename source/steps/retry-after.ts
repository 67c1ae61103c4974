import type {Completion} from '../api/protocols/completion.ts';
import {type Clock, sleep} from '../base/clock.ts';

const maxRetryAfter_s = 10;

/** Waits for the duration in a rejection's Retry-After header, capped at `maxRetryAfter_s`. */
export const waitForRetryAfter = (
	{retryAfter_s}: Completion,
	{clock, signal}: {clock: Clock; signal: AbortSignal},
): Promise<void> => sleep(clock, Math.min(retryAfter_s ?? 0, maxRetryAfter_s), signal);
