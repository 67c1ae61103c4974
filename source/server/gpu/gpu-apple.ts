import {totalmem} from 'node:os';
import type {GpuMetrics} from '../../schema/telemetry.ts';
import {convertPercentToRatio, type GpuReader, parseNumericValue} from './gpu-reader.ts';
import {pollCommandOutput} from './subprocess.ts';

/**
 * `-w 0` disables line truncation. ioreg needs no root, unlike powermetrics, the only source of power and temperature.
 */
const command = 'ioreg -r -d 1 -w 0 -c IOAccelerator';

const toMib = (bytes: number | null) => (bytes === null ? null : Math.round(bytes / 2 ** 20));

function readGpu(entry: string, index: number): GpuMetrics {
	const statistics = /"PerformanceStatistics" = \{.*/.exec(entry)?.[0] ?? '';
	const readStatistic = (name: string) => parseNumericValue(new RegExp(`"${name}"=(\\d+)`).exec(statistics)?.[1]);
	const model = /"model" = "(.+)"/.exec(entry)?.[1] ?? 'Apple GPU';
	const coreCount = /"gpu-core-count" = (\d+)/.exec(entry)?.[1];
	return {
		index,
		name: coreCount ? `${model} (${coreCount} cores)` : model,
		utilization: convertPercentToRatio(readStatistic('Device Utilization %')),
		// "Alloc system memory" also counts reserved memory and can exceed physical memory.
		vram_used_mib: toMib(readStatistic('In use system memory')),
		vram_total_mib: toMib(totalmem()),
		power_w: null,
		power_limit_w: null,
		temperature_c: null,
		throttle: null,
	};
}

/**
 * Reads the Apple silicon GPU, which uses unified memory. The GPUs of Intel Macs report different statistics and are
 * ignored.
 */
export const appleIoregReader: GpuReader = {
	name: 'ioreg',
	async *read(signal) {
		for await (const output of pollCommandOutput(command, signal)) {
			const entries = output.split(/^\+-o /m).filter(entry => entry.startsWith('AGXAccelerator'));
			if (entries.length === 0) throw new Error('no Apple silicon GPU');
			yield {gpus: entries.map(readGpu), driver: null};
		}
	},
};
