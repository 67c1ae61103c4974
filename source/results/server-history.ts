import type {ServerSample} from '../schema/telemetry.ts';
import {hasCounterReset} from '../server/analysis/counters.ts';
import {DownsampledSeries} from './downsampled-series.ts';
import type {Result} from './schema.ts';

const maxRestarts = 1000;

/** Stores a server's samples and restart times in bounded memory. */
export class ServerHistory {
	readonly #samples = new DownsampledSeries<ServerSample>();
	#restarts_s: number[] = [];
	#omittedRestartCount = 0;

	get latest(): ServerSample | null {
		return this.#samples.latest;
	}

	/** Omits `detail`: a watch aggregates it separately, and its histogram buckets would double the size of a result. */
	add({detail: _, ...sample}: ServerSample): void {
		const isRestart = this.latest !== null && hasCounterReset(this.latest, sample);
		this.#samples.add(sample, isRestart);
		if (!isRestart) return;
		this.#restarts_s = [...this.#restarts_s, sample.t_s];
		if (this.#restarts_s.length <= maxRestarts) return;
		// Retains the first restart, because the `server_restarted` finding reports it.
		this.#restarts_s.splice(1, 1);
		this.#omittedRestartCount++;
	}

	discardSince(since_s: number): void {
		this.#samples.discardSince(since_s);
		this.#restarts_s = this.#restarts_s.filter(t_s => t_s < since_s);
		if (this.#restarts_s.length === 0) this.#omittedRestartCount = 0;
	}

	getSummary(): Omit<Result['telemetry'], 'gpu'> {
		return {
			server: this.#samples.samples,
			restarts_s: this.#restarts_s,
			...(this.#omittedRestartCount > 0 && {restarts_left_out: this.#omittedRestartCount}),
		};
	}
}
