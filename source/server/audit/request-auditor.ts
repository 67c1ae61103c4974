import type {Completion} from '../../api/protocols/completion.ts';
import {classifyFailure} from '../../api/protocols/error-classification.ts';
import type {Clock} from '../../base/clock.ts';
import type {FailureGroup, RequestAudit} from '../../schema/request-audit.ts';
import {LatencyAuditor, measureSilence} from './latency-auditor.ts';
import {TokenCountAuditor} from './token-count-auditor.ts';

type Outcome = 'completed' | 'rejected' | 'failed' | 'timed_out' | 'cancelled';

/** Further distinct error messages share one group. */
const maxFailureGroups = 20;

/** A run that stops on a timeout cancels the requests whose own timeouts are about to expire. */
const minTimeoutRatio = 0.95;

function classifyOutcome(completion: Completion): Outcome {
	if (completion.outcome === 'ok') return 'completed';
	if (completion.outcome === 'timeout') return 'timed_out';
	const errorCode = classifyFailure(completion);
	if (errorCode === null) return 'cancelled';
	return ['rejected', 'rate_limited', 'over_window'].includes(errorCode) ? 'rejected' : 'failed';
}

/** Counts every generation request by outcome, in bounded memory. A failure is unexpected until `markExpected`. */
export class RequestAuditor {
	readonly tokenCounts = new TokenCountAuditor();
	/** The model names that responses stated. */
	readonly models: RequestAudit['models'] = [];
	readonly #latency: LatencyAuditor;
	readonly #counts = {sent: 0, completed: 0, rejected: 0, failed: 0, timed_out: 0, cancelled: 0, expected: 0};
	readonly #failureGroups = new Map<string, FailureGroup>();
	readonly #groupByCompletion = new WeakMap<Completion, FailureGroup>();
	#lastTimeout: {completion: Completion; timeout_s: number} | null = null;
	/** Increases whenever the summary may have changed. */
	revision = 0;

	constructor(readonly clock: Clock) {
		this.#latency = new LatencyAuditor(clock);
	}

	/** Counts one request. `sendRequest` must call `onFirstOutput` at the first output of a stream. */
	async track<Reply extends Completion>(
		sendRequest: (onFirstOutput: () => void) => Promise<Reply>,
		timeout_s = Number.POSITIVE_INFINITY,
	): Promise<Reply> {
		this.#counts.sent++;
		this.revision++;
		const timer = this.#latency.startRequest();
		const completion = await sendRequest(timer.recordFirstOutput);
		// A false token count would misstate the amount of work.
		const {usage} = completion;
		timer.finish(
			this.tokenCounts.isContradicted(usage) ? {...completion, usage: {...usage, prompt: null}} : completion,
		);
		this.#recordOutcome(this.#resolveTimeout(completion, timeout_s));
		if (completion.reconnected) {
			this.#counts.sent++;
			// The first attempt is a failure only if a new connection failed too. Servers close idle connections routinely.
			if (completion.transportErrorKind === 'network') this.#recordOutcome(completion);
		}
		this.revision++;
		return completion;
	}

	/** Marks failures that a probe is shown to have provoked. Ignores any other completion. */
	markExpected(completions: Iterable<Completion>): void {
		for (const completion of completions) {
			const group = this.#groupByCompletion.get(completion);
			if (!group) continue;
			this.#groupByCompletion.delete(completion);
			group.count--;
			this.#counts.expected++;
			this.revision++;
		}
	}

	getSummary(): RequestAudit {
		const {expected, ...counts} = this.#counts;
		const {sent, completed, rejected, failed, timed_out, cancelled} = counts;
		return {
			...counts,
			unmeasured: sent - completed - rejected - failed - timed_out - cancelled,
			expected,
			failures: [...this.#failureGroups.values()]
				.filter(({count}) => count > 0)
				.map(group => ({...group}))
				.sort((a, b) => b.count - a.count),
			models: structuredClone(this.models),
			token_counts: this.tokenCounts.getSummary(),
			latency: this.#latency.getSummary(),
		};
	}

	/** Returns a copy of the latest timeout if `completion` was cancelled just before the same `timeout_s` expired. */
	#resolveTimeout(completion: Completion, timeout_s: number): Completion {
		if (completion.outcome === 'timeout') this.#lastTimeout = {completion, timeout_s};
		if (completion.outcome !== 'aborted' || this.#lastTimeout?.timeout_s !== timeout_s) return completion;
		const isExpiring = measureSilence(completion, this.clock.now()) >= timeout_s * minTimeoutRatio;
		return isExpiring ? {...this.#lastTimeout.completion} : completion;
	}

	#recordOutcome(completion: Completion): void {
		const outcome = classifyOutcome(completion);
		this.#counts[outcome]++;
		const fault = classifyFailure(completion);
		if (fault === null) return;
		// The step that exceeds the context length reports that itself, with the limit.
		if (fault === 'over_window') {
			this.#counts.expected++;
			return;
		}
		const error = completion.error ?? completion.outcome;
		const hasCapacity = this.#failureGroups.has(`${fault} ${error}`) || this.#failureGroups.size < maxFailureGroups;
		const message = hasCapacity ? error : 'other errors';
		const group = this.#failureGroups.getOrInsert(`${fault} ${message}`, {message, fault, count: 0});
		group.count++;
		this.#groupByCompletion.set(completion, group);
	}
}
