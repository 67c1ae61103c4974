import type {Sequence} from '../scheduler/sequence.ts';

/** The upper bounds of vLLM's buckets, in seconds. */
const bucketBounds = {
	firstToken: [
		0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560,
	],
	tokenGap: [0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80],
	phase: [0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680],
};

export class LatencyHistogram {
	count = 0;
	sum_s = 0;
	readonly #bucketCounts: number[];

	constructor(readonly bounds_s: number[]) {
		this.#bucketCounts = bounds_s.map(() => 0);
	}

	add(elapsed_ms: number): void {
		const seconds = elapsed_ms / 1000;
		this.count++;
		this.sum_s += seconds;
		const bucket = this.bounds_s.findIndex(bound_s => seconds <= bound_s);
		if (bucket !== -1) this.#bucketCounts[bucket] = (this.#bucketCounts[bucket] ?? 0) + 1;
	}

	/** Returns each upper bound with its cumulative count. */
	getCumulativeBuckets(): [bound_s: number, count: number][] {
		let total = 0;
		return this.bounds_s.map((bound_s, bucket) => {
			total += this.#bucketCounts[bucket] ?? 0;
			return [bound_s, total];
		});
	}
}

/** Request latency histograms, recorded as in vLLM: each token immediately, and a request's phases when it ends. */
export class LatencyMetrics {
	readonly firstToken = new LatencyHistogram(bucketBounds.firstToken);
	readonly tokenGap = new LatencyHistogram(bucketBounds.tokenGap);
	readonly queue = new LatencyHistogram(bucketBounds.phase);
	readonly prefill = new LatencyHistogram(bucketBounds.phase);
	readonly decode = new LatencyHistogram(bucketBounds.phase);
	readonly #tokenTimes = new WeakMap<Sequence, {first_ms: number; last_ms: number}>();

	recordToken(sequence: Sequence): void {
		const {lastToken_ms, request} = sequence;
		const times = this.#tokenTimes.get(sequence);
		if (times) {
			this.tokenGap.add(lastToken_ms - times.last_ms);
			times.last_ms = lastToken_ms;
		} else {
			this.firstToken.add(lastToken_ms - request.arrived_ms);
			this.#tokenTimes.set(sequence, {first_ms: lastToken_ms, last_ms: lastToken_ms});
		}
	}

	recordEnd(sequence: Sequence): void {
		const times = this.#tokenTimes.get(sequence);
		if (!times || sequence.started_ms === null) return;
		// A step's start time may be slightly earlier than the arrival that woke the scheduler.
		const started_ms = Math.max(sequence.started_ms, sequence.request.arrived_ms);
		this.queue.add(started_ms - sequence.request.arrived_ms);
		this.prefill.add(Math.max(0, times.first_ms - started_ms));
		this.decode.add(times.last_ms - times.first_ms);
	}
}
