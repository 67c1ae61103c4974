const minInterval_s = 2;

/** Interval between plain progress lines: `age_s` times `ageRatio`, clamped between `minInterval_s` and `max_s`. */
export const computeProgressInterval = (age_s: number, {ageRatio, max_s}: {ageRatio: number; max_s: number}): number =>
	Math.min(max_s, Math.max(minInterval_s, age_s * ageRatio));
