import {formatClockTime, formatCount, formatPercent} from '../../base/format.ts';
import {computeMax, computeMean, computeRatio, computeSum} from '../../base/statistics.ts';
import {sanitizeTerminalText} from '../../base/text.ts';
import {appendUnit, formatGibibytes, joinWithDots} from '../../render/symbols.ts';
import {renderHorizontalBar} from '../../render/terminal/bars.ts';
import {getDisplayWidth, wrapText} from '../../render/terminal/lines.ts';
import {style} from '../../render/terminal/style.ts';
import type {Snapshot} from '../../results/snapshot.ts';
import type {GpuMetrics} from '../../schema/telemetry.ts';
import {getLatestSample, labelWidth, renderGauge, renderLabeledLine} from './gauges.ts';

/**
 * Seconds for which the reason for missing GPU metrics is shown at the start of a run. Afterwards it appears only in
 * the summary.
 */
const noGpuNoticeDuration_s = 10;
const minWidthForPerGpuLines = 52;

/** Aggregates several GPUs: sum of memory and power, mean utilization, maximum temperature. */
function aggregateGpus(gpus: GpuMetrics[]): Omit<GpuMetrics, 'index' | 'name'> {
	const sumField = (key: 'vram_used_mib' | 'vram_total_mib' | 'power_w' | 'power_limit_w') =>
		gpus.some(gpu => gpu[key] === null) ? null : computeSum(gpus.map(gpu => gpu[key]));
	return {
		utilization: computeMean(gpus.map(gpu => gpu.utilization)),
		vram_used_mib: sumField('vram_used_mib'),
		vram_total_mib: sumField('vram_total_mib'),
		power_w: sumField('power_w'),
		power_limit_w: sumField('power_limit_w'),
		temperature_c: computeMax(gpus.map(gpu => gpu.temperature_c)),
		throttle: [...new Set(gpus.flatMap(gpu => gpu.throttle ?? []))],
	};
}

function formatGpuMetrics(gpu: ReturnType<typeof aggregateGpus>) {
	const utilizationText = formatPercent(gpu.utilization);
	const power = appendUnit(formatCount(gpu.power_w), ' W');
	const temperatureText = appendUnit(formatCount(gpu.temperature_c), ' °C');
	const throttleReasons = sanitizeTerminalText(gpu.throttle?.join(', ') ?? '');
	const powerLimitSuffix =
		gpu.power_w !== null && gpu.power_limit_w !== null ? ` of ${formatCount(gpu.power_limit_w)} W` : '';
	return {
		vramFraction: computeRatio(gpu.vram_used_mib, gpu.vram_total_mib),
		memory: `${formatGibibytes(gpu.vram_used_mib)}/${appendUnit(formatGibibytes(gpu.vram_total_mib), ' GiB')}`,
		loadVariants: [
			joinWithDots([
				`${utilizationText} busy`,
				power + powerLimitSuffix,
				temperatureText,
				throttleReasons && `⚠ throttled: ${throttleReasons}`,
			]),
			joinWithDots([`${utilizationText} busy`, power, temperatureText, throttleReasons && `⚠ ${throttleReasons}`]),
			`${utilizationText} ${power} ${temperatureText}${throttleReasons && ` ⚠ ${throttleReasons}`}`,
			`${utilizationText} ${power} ${temperatureText}${throttleReasons && ' ⚠'}`,
		],
	};
}

/** Renders the latest GPU sample and its source in at most `height` lines, with one line per GPU if they fit. */
export function renderGpuLines(snapshot: Snapshot, width: number, height: number): string[] {
	const {telemetry, hardware, simulated} = snapshot.result;
	const source = sanitizeTerminalText(hardware.gpu_source ?? '');
	const gpus = getLatestSample(telemetry.gpu, snapshot)?.gpus ?? [];
	if (gpus.length === 0) {
		const lastSample = telemetry.gpu.at(-1);
		if (!lastSample && (simulated || (snapshot.live?.elapsed_s ?? Number.POSITIVE_INFINITY) > noGpuNoticeDuration_s))
			return [];
		const reason = lastSample
			? `no sample since ${formatClockTime(lastSample.t_s)}`
			: source || sanitizeTerminalText(hardware.gpu ?? 'no samples');
		const [firstLine = '', ...remainingLines] = height > 1 ? wrapText(reason, width - labelWidth) : [reason];
		return [
			renderLabeledLine('GPU', [firstLine], width),
			...(remainingLines.length > 0 ? [renderLabeledLine('', [remainingLines.join(' ')], width)] : []),
		];
	}
	const sourceLine = renderLabeledLine('', [snapshot.live ? source : joinWithDots(['last sample', source])], width);
	const perGpuLines = gpus.map(gpu => {
		const {vramFraction, memory, loadVariants} = formatGpuMetrics(gpu);
		const memoryGauge =
			vramFraction === null ? memory : `${renderHorizontalBar(vramFraction, 8, style.blue)} ${memory}`;
		return renderLabeledLine(
			`GPU ${gpu.index}`,
			[...loadVariants.map(text => `${memoryGauge} · ${text}`), `${memory} ${loadVariants.at(-1)}`],
			width,
		);
	});
	if (gpus.length > 1 && gpus.length < height && width >= minWidthForPerGpuLines) return [...perGpuLines, sourceLine];

	const {vramFraction, memory, loadVariants} = formatGpuMetrics(aggregateGpus(gpus));
	const name = gpus.length > 1 && getDisplayWidth(`${gpus.length} GPUs`) < labelWidth ? `${gpus.length} GPUs` : 'GPU';
	return [
		renderGauge('VRAM', vramFraction, [memory], width, style.blue),
		renderLabeledLine(name, loadVariants, width),
		sourceLine,
	].slice(0, height);
}
