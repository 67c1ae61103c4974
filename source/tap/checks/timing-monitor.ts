/** Tracks whether requests make progress, both while they are in flight and when they end. */
import type {Completion} from '../../api/protocols/completion.ts';
import {computeMax, computeMin} from '../../base/statistics.ts';
import type {Liveness, RequestChecks} from '../../schema/tap-checks.ts';
import type {FinishedCapture} from '../proxy/collect.ts';
import {LatencyChecker} from './latency.ts';
import {type RequestLoad, RequestLoadTracker} from './request-load.ts';

/** Model names are chosen by clients, so their number is bounded. */
const maxModels = 16;
/** A server that generated output more recently than this is up. */
const minOutage_s = 5;

export class TimingMonitor {
	readonly loads = new RequestLoadTracker();
	/** In LRU order. */
	readonly #checkersByModel = new Map<string, LatencyChecker>();
	#lastOutput_s = Number.NEGATIVE_INFINITY;

	/** Called when the server has been replaced by another. */
	resetBaselines(): void {
		this.#checkersByModel.clear();
	}

	checkRequest(model: string, completion: Completion, cachedTokens: number | null, load: RequestLoad): RequestChecks {
		const checker = this.#checkersByModel.get(model) ?? new LatencyChecker();
		this.#checkersByModel.delete(model);
		this.#checkersByModel.set(model, checker);
		if (this.#checkersByModel.size > maxModels)
			this.#checkersByModel.delete(this.#checkersByModel.keys().next().value as string);
		this.#lastOutput_s = Math.max(this.#lastOutput_s, completion.last_s);
		return checker.checkRequest({completion, cachedTokens, load});
	}

	/** A client that disconnects while its output is overdue has timed out; any earlier, it has cancelled. */
	hasTimedOut({reads, received_s, ended_s}: FinishedCapture, completion: Completion, load: RequestLoad): boolean {
		const hasOutput = completion.first_s !== null;
		const pendingTokens = load.pendingTokens - (hasOutput ? load.promptTokens : 0);
		const silence_s = ended_s - (reads.lastOutput_s ?? received_s);
		return completion.outcome === 'aborted' && silence_s >= this.#getStallTimeout({...load, pendingTokens}, hasOutput);
	}

	/** `lastResponse_s` is when the server last answered the tap's own requests, if it has stopped answering them. */
	getLiveness(now_s: number, lastResponse_s: number | null): Liveness {
		const requests = this.loads.listInFlight();
		const stalledRequests = requests.filter(
			({load, lastProgress_s, hasOutput}) => now_s - lastProgress_s >= this.#getStallTimeout(load, hasOutput),
		);
		const outputTimes_s = requests.filter(({hasOutput}) => hasOutput).map(({lastProgress_s}) => lastProgress_s);
		this.#lastOutput_s = computeMax([this.#lastOutput_s, ...outputTimes_s]) as number;
		// A single-threaded server can be too busy to list its models, while it generates.
		const isUnresponsive = lastResponse_s !== null && now_s - this.#lastOutput_s >= minOutage_s;
		return {
			stalled_requests: stalledRequests.length,
			stalled_since_s: computeMin(stalledRequests.map(({lastProgress_s}) => lastProgress_s)),
			unresponsive_since_s: isUnresponsive ? Math.max(lastResponse_s, this.#lastOutput_s) : null,
		};
	}

	/** The model of an in-flight request is not parsed yet, so the slowest model applies. */
	#getStallTimeout(load: RequestLoad, hasOutput: boolean): number {
		const checkers = this.#checkersByModel.size > 0 ? [...this.#checkersByModel.values()] : [new LatencyChecker()];
		return Math.max(...checkers.map(checker => checker.getStallTimeout(load, hasOutput)));
	}
}
