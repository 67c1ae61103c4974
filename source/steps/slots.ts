import type {Completion} from '../api/protocols/completion.ts';
import {generateNonce} from '../prompts/nonce.ts';
import type {StepContext} from './workload.ts';

/** Returns the peak number of `replies` that were streaming at the same time. */
export function getPeakConcurrency(replies: Completion[]): number {
	const spans = replies.flatMap(({first_s, last_s}) => (first_s === null ? [] : {first_s, last_s}));
	const midpoints = spans.map(({first_s, last_s}) => (first_s + last_s) / 2);
	const countActiveAt = (at_s: number) => spans.filter(({first_s, last_s}) => first_s < at_s && at_s < last_s).length;
	return Math.max(1, ...midpoints.map(countActiveAt));
}

/**
 * Returns how many requests, up to `requestedCount`, can run concurrently without queueing. Most engines do not report
 * their slots, so short probe streams measure it. An underestimate only costs time.
 */
export async function countFreeSlots({session, warmUp, signal}: StepContext, requestedCount: number): Promise<number> {
	if (session.server.slots !== null) return Math.min(requestedCount, session.server.slots);
	const sendProbe = () => {
		const content = `${generateNonce()}\nName the planets in order.`;
		return warmUp(session.sendRequest({messages: [{role: 'user', content}]}, {maxTokens: 4, allowEmpty: true, signal}));
	};
	return getPeakConcurrency(await Promise.all(Array.from({length: requestedCount}, sendProbe)));
}

/** Runs `jobs` in order, with at most `concurrency` in progress. */
export async function runWithConcurrency(concurrency: number, jobs: (() => Promise<void>)[]): Promise<void> {
	const pendingJobs = jobs.values();
	const runWorker = async () => {
		for (const job of pendingJobs) await job();
	};
	await Promise.all(Array.from({length: concurrency}, runWorker));
}
