import {formatCount, formatNumber, formatPercent} from '../../base/format.ts';
import {computeMax} from '../../base/statistics.ts';
import {stripTrailingPeriod} from '../../base/text.ts';
import {createSectionHeader, getRunOrigin} from '../../render/origin.ts';
import {appendUnit, formatGibibytes} from '../../render/symbols.ts';
import {buildTable, type Section} from '../../render/view-model.ts';
import type {Result} from '../../results/schema.ts';
import type {GpuMetrics} from '../../schema/telemetry.ts';

const getPeakValue = (samples: GpuMetrics[], key: Exclude<keyof GpuMetrics, 'name' | 'throttle'>) =>
	computeMax(samples.map(gpuSample => gpuSample[key]));

export function buildGpuSections(result: Result): Section[] {
	const samplesByGpu = Map.groupBy(
		result.telemetry.gpu.flatMap(sample => sample.gpus),
		gpuSample => gpuSample.index,
	);
	if (samplesByGpu.size === 0) return [];
	const efficiency = result.levels
		.filter(level => level.tokens_per_joule !== null && level.kind === 'loop')
		.slice(-8)
		.map(level => `${level.name} ${formatNumber(level.tokens_per_joule)}`);
	const table = buildTable(
		'GPU peaks',
		[...samplesByGpu.values()],
		[
			['GPU', ([firstSample]) => `${firstSample?.index} ${firstSample?.name}`],
			[
				'VRAM',
				gpuSamples =>
					`${formatGibibytes(getPeakValue(gpuSamples, 'vram_used_mib'))} of ${appendUnit(formatGibibytes(getPeakValue(gpuSamples, 'vram_total_mib')), ' GiB')}`,
			],
			['busy', gpuSamples => formatPercent(getPeakValue(gpuSamples, 'utilization')), 1],
			['power', gpuSamples => appendUnit(formatCount(getPeakValue(gpuSamples, 'power_w')), ' W'), 2],
			['heat', gpuSamples => appendUnit(formatCount(getPeakValue(gpuSamples, 'temperature_c')), ' °C'), 3],
			[
				'throttled',
				gpuSamples => [...new Set(gpuSamples.flatMap(gpuSample => gpuSample.throttle ?? []))].join(', '),
				1,
				'left',
			],
		],
		[
			result.hardware.gpu_source && `Source: ${stripTrailingPeriod(result.hardware.gpu_source)}.`,
			efficiency.length > 0 && `Output tokens per joule: ${efficiency.join(', ')}.`,
		],
	);
	return [{...createSectionHeader('gpu', getRunOrigin(result)), tables: [table], charts: []}];
}
