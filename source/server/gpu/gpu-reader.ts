import type {GpuMetrics} from '../../schema/telemetry.ts';

/** One sample of every GPU. */
export type GpuSampleSet = {gpus: GpuMetrics[]; driver: string | null};

export type GpuReader = {
	name: string;
	/** Yields samples until `signal` aborts, and throws on failure. Null means that a poll returned no new data. */
	read(signal: AbortSignal): AsyncGenerator<GpuSampleSet | null>;
};

/** Returns null, never 0, for non-numeric values such as `[N/A]` and `[Not Supported]`. */
export const parseNumericValue = (value: unknown): number | null =>
	/^\d+(\.\d+)?$/.test(String(value)) ? Number(value) : null;

export const convertPercentToRatio = (percent: number | null): number | null =>
	percent === null || percent > 100 ? null : percent / 100;

/**
 * NVML throttle reason bits. The other bits (idle, application clocks, sync boost, display) are settings, not exceeded
 * limits.
 */
const throttleBits = {power: 0x4, thermal: 0x20 | 0x40, hardware: 0x8 | 0x80};

export const decodeThrottleMask = (mask: number | null): string[] | null =>
	mask === null ? null : Object.entries(throttleBits).flatMap(([reason, bits]) => (mask & bits ? [reason] : []));
