import type {GpuMetrics} from '../../schema/telemetry.ts';
import {
	convertPercentToRatio,
	decodeThrottleMask,
	type GpuReader,
	type GpuSampleSet,
	parseNumericValue,
} from './gpu-reader.ts';
import {streamToolLines} from './subprocess.ts';

const fields = [
	'index',
	'count',
	'driver_version',
	'name',
	'utilization.gpu',
	'memory.used',
	'memory.total',
	'power.draw',
	'enforced.power.limit',
	'temperature.gpu',
];

/** Drivers use different field names for the throttle reasons, and one unknown field fails the entire query. */
const queries = [[...fields, 'clocks_event_reasons.active'], [...fields, 'clocks_throttle_reasons.active'], fields];

function readRow(cells: string[]): {gpu: GpuMetrics; count: number | null; driver: string | null} | null {
	const [
		index = '',
		count,
		driver = '',
		name = '',
		utilization,
		used,
		total,
		power,
		powerLimit,
		temperature,
		throttleMask = '',
	] = cells;
	if (!/^\d+$/.test(index)) return null;
	return {
		count: parseNumericValue(count),
		driver: /^\d/.test(driver) ? driver : null,
		gpu: {
			index: Number(index),
			name: name.startsWith('[') ? 'NVIDIA GPU' : name,
			utilization: convertPercentToRatio(parseNumericValue(utilization)),
			vram_used_mib: parseNumericValue(used),
			vram_total_mib: parseNumericValue(total),
			power_w: parseNumericValue(power),
			power_limit_w: parseNumericValue(powerLimit),
			temperature_c: parseNumericValue(temperature),
			throttle: decodeThrottleMask(/^0x[\da-f]+$/i.test(throttleMask) ? Number(throttleMask) : null),
		},
	};
}

/** Returns normally only if the driver does not support a field of `query`. */
async function* streamGpuSamples(query: string[], signal: AbortSignal): AsyncGenerator<GpuSampleSet> {
	const args = [`--query-gpu=${query}`, '--format=csv,noheader,nounits', '-lms', '1000'];
	let gpus: GpuMetrics[] = [];
	for await (const line of streamToolLines('nvidia-smi', args, signal)) {
		if (line.includes('is not a valid field')) return;
		const cells = line.split(',').map(cell => cell.trim());
		const row = cells.length === query.length ? readRow(cells) : null;
		if (!row) continue;
		// nvidia-smi prints no separator between samples, and a GPU that fell off the bus is included in `count` but has no
		// row.
		if (gpus.some(({index}) => index >= row.gpu.index)) {
			yield {gpus, driver: row.driver};
			gpus = [];
		}
		gpus.push(row.gpu);
		if (gpus.length === row.count) {
			yield {gpus, driver: row.driver};
			gpus = [];
		}
	}
	throw new Error('the process exited unexpectedly');
}

export const nvidiaSmiReader: GpuReader = {
	name: 'nvidia-smi',
	async *read(signal) {
		for (const query of queries) yield* streamGpuSamples(query, signal);
		throw new Error('unknown query fields');
	},
};
