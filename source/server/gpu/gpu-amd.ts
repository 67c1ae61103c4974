import {getByPath, getStringByPath} from '../../base/json.ts';
import type {GpuMetrics} from '../../schema/telemetry.ts';
import {convertPercentToRatio, type GpuReader, parseNumericValue} from './gpu-reader.ts';
import {pollCommandOutput, readToolOutput} from './subprocess.ts';

const metricsCommand = 'amd-smi metric --usage --power --temperature --mem-usage --json';

/** Any value or entire section can be "N/A". */
const pickNumericField = (entry: unknown, path: string) =>
	parseNumericValue(getByPath(entry, `${path}.value`) ?? getByPath(entry, path));

function pickTextField(entry: unknown, path: string): string | null {
	const text = getStringByPath(entry, path);
	return text === 'N/A' ? null : text;
}

/** The GPU list is either at the top level or under `gpu_data`, and warnings can precede it. */
function parseGpuEntries(output: string): unknown[] {
	const start = output.search(/^(\[\s*[{\]]|\{)/m);
	const document: unknown = start === -1 ? [] : JSON.parse(output.slice(start));
	const entries = [getByPath(document, 'gpu_data') ?? document]
		.flat()
		.filter(entry => Number.isInteger(getByPath(entry, 'gpu')));
	if (entries.length === 0) throw new Error('no GPU listed');
	return entries;
}

const readGpu = (metric: unknown, staticInfo: unknown): GpuMetrics => ({
	index: Number(getByPath(metric, 'gpu')),
	name: pickTextField(staticInfo, 'asic.market_name') ?? 'AMD GPU',
	utilization: convertPercentToRatio(pickNumericField(metric, 'usage.gfx_activity')),
	// Labelled MB, but counted in units of 2^20 bytes.
	vram_used_mib: pickNumericField(metric, 'mem_usage.used_vram'),
	vram_total_mib: pickNumericField(metric, 'mem_usage.total_vram'),
	power_w: pickNumericField(metric, 'power.socket_power'),
	power_limit_w:
		pickNumericField(staticInfo, 'limit.socket_power') ?? pickNumericField(staticInfo, 'limit.ppt0.socket_power_limit'),
	temperature_c: pickNumericField(metric, 'temperature.edge') ?? pickNumericField(metric, 'temperature.hotspot'),
	// THROTTLED means any bit of a firmware mask and gives no cause, so it is reported as unknown.
	throttle: getByPath(metric, 'power.throttle_status') === 'UNTHROTTLED' ? [] : null,
});

export const amdSmiReader: GpuReader = {
	name: 'amd-smi',
	async *read(signal) {
		const staticInfo = parseGpuEntries(await readToolOutput('amd-smi', ['static', '--json'], signal));
		const findStaticInfo = (metric: unknown) =>
			staticInfo.find(entry => getByPath(entry, 'gpu') === getByPath(metric, 'gpu'));
		const driver = pickTextField(staticInfo[0], 'driver.version');
		for await (const output of pollCommandOutput(metricsCommand, signal))
			yield {gpus: parseGpuEntries(output).map(metric => readGpu(metric, findStaticInfo(metric))), driver};
	},
};
