import {setTimeout as delay} from 'node:timers/promises';
import {type PrometheusSeries, parsePrometheus} from '../../api/prometheus.ts';
import type {GpuMetrics} from '../../schema/telemetry.ts';
import {convertPercentToRatio, decodeThrottleMask, type GpuReader, type GpuSampleSet} from './gpu-reader.ts';

const interval_ms = 2000;

/** DCGM reports "blank", "not supported" and similar states as the 16 largest 32-bit integers, or as values from 2^47 up. */
const int32ErrorCodes = {min: 0x7f_ff_ff_f0, max: 0x7f_ff_ff_ff};
const minWideErrorCode = 2 ** 47;

const isValidValue = (value: number) =>
	value >= 0 && value < minWideErrorCode && (value < int32ErrorCodes.min || value > int32ErrorCodes.max);

const mibPerByte = 2 ** -20;

/** The fields that exporter 4.9 renamed, each with its earlier name and the factor that converts to its earlier unit. */
const renamedFields: Record<string, [legacyName: string, factor: number]> = {
	DEV_GPU_UTIL_RATIO: ['DEV_GPU_UTIL', 100],
	PROF_GR_ENGINE_UTIL_RATIO: ['PROF_GR_ENGINE_ACTIVE', 1],
	DEV_FB_USED_BYTES: ['DEV_FB_USED', mibPerByte],
	DEV_FB_FREE_BYTES: ['DEV_FB_FREE', mibPerByte],
	DEV_FB_RESERVED_BYTES: ['DEV_FB_RESERVED', mibPerByte],
	DEV_FB_CAPACITY_BYTES: ['DEV_FB_TOTAL', mibPerByte],
	DEV_BOARD_POWER_WATTS: ['DEV_POWER_USAGE', 1],
	DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS: ['DEV_ENFORCED_POWER_LIMIT', 1],
	DEV_BOARD_POWER_LIMIT_REQUESTED_WATTS: ['DEV_POWER_MGMT_LIMIT', 1],
	DEV_GPU_TEMP_CELSIUS: ['DEV_GPU_TEMP', 1],
};

const fieldPrefix = 'DCGM_FI_';

/**
 * Values by field, then by MIG instance. Kubernetes repeats a series for each pod on the GPU; the maps deduplicate
 * them.
 */
type DcgmDevice = {labels: PrometheusSeries['labels']; fields: Map<string, Map<string | undefined, number>>};

const getHostname = (labels: PrometheusSeries['labels']) => labels.hostname ?? labels.Hostname ?? '';

function parseDevices(text: string): DcgmDevice[] {
	const devices = new Map<string, DcgmDevice>();
	for (const [metricName, series] of parsePrometheus(text, name => name.startsWith(fieldPrefix))) {
		const fieldName = metricName.slice(fieldPrefix.length);
		const [name, factor] = renamedFields[fieldName] ?? [fieldName, 1];
		for (const {labels, value} of series) {
			if (!/^\d+$/.test(labels.gpu ?? '') || !isValidValue(value)) continue;
			const key = `${getHostname(labels)} ${labels.gpu}`;
			const device: DcgmDevice = devices.get(key) ?? {labels, fields: new Map()};
			device.fields.set(name, (device.fields.get(name) ?? new Map()).set(labels.GPU_I_ID, value * factor));
			devices.set(key, device);
		}
	}
	const hosts = [...new Set([...devices.values()].map(({labels}) => getHostname(labels)))].sort();
	const getHostIndex = ({labels}: DcgmDevice) => hosts.indexOf(getHostname(labels));
	return [...devices.values()].sort(
		(a, b) => getHostIndex(a) - getHostIndex(b) || Number(a.labels.gpu) - Number(b.labels.gpu),
	);
}

function readGpu({labels, fields}: DcgmDevice, index: number): GpuMetrics {
	const getInstanceValues = (field: string) => fields.get(field);
	// Each MIG instance repeats the device's power and temperature, but has its own memory and activity.
	const getSharedValue = (field: string) => [...(getInstanceValues(field)?.values() ?? [])][0] ?? null;
	const getDeviceValue = (field: string) => getInstanceValues(field)?.get(undefined) ?? null;
	const getMemoryMib = (field: string) => {
		const instanceValues = getInstanceValues(`DEV_FB_${field}`);
		return instanceValues
			? (instanceValues.get(undefined) ?? [...instanceValues.values()].reduce((sum, value) => sum + value))
			: null;
	};
	const used = getMemoryMib('USED');
	const free = getMemoryMib('FREE');
	const total =
		getMemoryMib('TOTAL') ?? (used === null || free === null ? null : used + free + (getMemoryMib('RESERVED') ?? 0));
	return {
		index,
		name: labels.modelName || 'NVIDIA GPU',
		utilization: convertPercentToRatio(getDeviceValue('DEV_GPU_UTIL')) ?? getDeviceValue('PROF_GR_ENGINE_ACTIVE'),
		// A GPU that shares the host's memory has a frame buffer of size 0.
		vram_used_mib: total === 0 ? null : used,
		vram_total_mib: total || null,
		power_w: getSharedValue('DEV_POWER_USAGE'),
		power_limit_w: getSharedValue('DEV_ENFORCED_POWER_LIMIT') ?? getSharedValue('DEV_POWER_MGMT_LIMIT'),
		temperature_c: getSharedValue('DEV_GPU_TEMP'),
		throttle: decodeThrottleMask(
			getSharedValue('DEV_CLOCKS_EVENT_REASONS') ?? getSharedValue('DEV_CLOCK_THROTTLE_REASONS'),
		),
	};
}

function parseGpuSample(text: string): GpuSampleSet {
	const devices = parseDevices(text);
	if (devices.length === 0) throw new Error('no DCGM metrics at --gpu-url');
	const isSingleHost = new Set(devices.map(({labels}) => getHostname(labels))).size === 1;
	const gpus = devices.map((device, position) => readGpu(device, isSingleHost ? Number(device.labels.gpu) : position));
	if (gpus.every(gpu => (gpu.utilization ?? gpu.vram_used_mib ?? gpu.power_w ?? gpu.temperature_c) === null)) {
		throw new Error('no utilization, memory or power field');
	}
	const labels = devices[0]?.labels;
	return {gpus, driver: labels?.DCGM_FI_SYSTEM_DRIVER_VERSION ?? labels?.DCGM_FI_DRIVER_VERSION ?? null};
}

export const createDcgmReader = (fetchText: () => Promise<string>): GpuReader => ({
	name: 'DCGM exporter',
	async *read(signal) {
		// By default the exporter repeats one sample for 30 s. If repeats were reported as new, idle power would count as
		// power under load.
		for (let previous: string | undefined; ; await delay(interval_ms, undefined, {signal})) {
			const text = await fetchText();
			const sample = parseGpuSample(text);
			const serializedSample = JSON.stringify(sample);
			yield serializedSample === previous ? null : sample;
			previous = serializedSample;
		}
	},
});
