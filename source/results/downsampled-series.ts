const minSpacing_s = 0.45;

/**
 * A time series of bounded length. When it is full, every second sample is dropped and the sampling interval doubles.
 */
export class DownsampledSeries<Sample extends {t_s: number}> {
	#retained: Sample[] = [];
	#spacing_s = minSpacing_s;
	#cachedSamples: Sample[] | null = [];
	latest: Sample | null = null;

	constructor(readonly maxLength = 2000) {}

	/** If `isBoundary` is true, `sample` and its predecessor are retained regardless of spacing. */
	add(sample: Sample, isBoundary = false): void {
		const lastRetained = this.#retained.at(-1);
		if (isBoundary && this.latest && this.latest !== lastRetained) this.#retainSample(this.latest);
		if (isBoundary || !lastRetained || sample.t_s - lastRetained.t_s >= this.#spacing_s) this.#retainSample(sample);
		this.latest = sample;
		this.#cachedSamples = null;
	}

	discardSince(since_s: number): void {
		this.#retained = this.#retained.filter(sample => sample.t_s < since_s);
		if (this.#retained.length === 0) this.#spacing_s = minSpacing_s;
		this.latest = null;
		this.#cachedSamples = null;
	}

	/** Always ends with the latest sample. */
	get samples(): Sample[] {
		this.#cachedSamples ??=
			this.latest && this.#retained.at(-1) !== this.latest ? [...this.#retained, this.latest] : [...this.#retained];
		return this.#cachedSamples;
	}

	#retainSample(sample: Sample): void {
		if (this.#retained.length === this.maxLength) {
			this.#spacing_s = (1.9 * (sample.t_s - (this.#retained[0] as Sample).t_s)) / this.maxLength;
			this.#retained = this.#retained.filter((_, index) => index % 2 === 0);
		}
		this.#retained.push(sample);
	}
}
