import {describe, expect, test} from 'vitest';
import {
	blockingCommand,
	buildPrintCommand,
	installTools,
	readGpuFixture,
	scaleDownDelays,
	startGpuWatch,
	waitUntilRealTime,
} from '../helpers/gpu.js';

const h100 = {index: 0, name: 'NVIDIA H100 80GB HBM3', vram_total_mib: 81_559, power_limit_w: 700};
const idleSample = {...h100, utilization: 0, vram_used_mib: 0, power_w: 70.38, temperature_c: 36, throttle: []};
const loadedSample = {
	...h100,
	utilization: 1,
	vram_used_mib: 41_843,
	power_w: 699.99,
	temperature_c: 61,
	throttle: ['power'],
};

describe('nvidia-smi', () => {
	async function readLines(lines, rounds = 1) {
		installTools({'nvidia-smi': buildPrintCommand(lines.join('\r\n')) + blockingCommand});
		const observed = await startGpuWatch();
		await waitUntilRealTime(() => observed.readings.length >= rounds);
		return observed;
	}
	const formatGpuRow = (index, count, {name = 'L4', mask = '0x0'} = {}) =>
		`${index}, ${count}, 550.1, ${name}, 5, 10, 1000, 30.5, 72.00, 40, ${mask}`;

	test('reads a real H100, idle and at its power limit', async () => {
		const {readings: samples, hardware} = await readLines([readGpuFixture('idle.csv'), readGpuFixture('load.csv')], 2);
		expect(samples).toEqual([[idleSample], [loadedSample]]);
		expect(hardware).toMatchObject({gpu: h100.name, vram_total_mib: 81_559, driver: '580.178.04'});
	});

	test('gives several GPUs as one sample, and sums their memory', async () => {
		const {readings: samples, hardware} = await readLines([
			formatGpuRow(0, 3),
			formatGpuRow(1, 3, {name: 'A10'}),
			formatGpuRow(2, 3),
		]);
		expect(samples.map(gpus => gpus.map(gpu => gpu.index))).toEqual([[0, 1, 2]]);
		expect(hardware).toMatchObject({gpu: '2x L4 + A10', vram_total_mib: 3000});
	});

	test('continues with the other GPUs when one is lost', async () => {
		const lostGpuLine = 'Unable to determine the device handle for GPU1: Unknown Error';
		const lines = [
			formatGpuRow(0, 2),
			formatGpuRow(1, 2),
			formatGpuRow(0, 2),
			lostGpuLine,
			formatGpuRow(0, 2),
			formatGpuRow(1, 2),
		];
		const {readings: samples, hardware} = await readLines(lines, 3);
		expect(samples.map(gpus => gpus.length)).toEqual([2, 1, 2]);
		expect(hardware.gpu).toBe('2x L4');
	});

	test('leaves unified memory unknown, and keeps the utilisation', async () => {
		const {readings: samples, hardware} = await readLines([
			'0, 1, 580.9, GB10, 37, [N/A], [N/A], 11.2, [N/A], 45, [N/A]',
		]);
		const unknownFields = {vram_used_mib: null, vram_total_mib: null, power_limit_w: null, throttle: null};
		expect(samples[0][0]).toMatchObject({utilization: 0.37, power_w: 11.2, ...unknownFields});
		expect(hardware.vram_total_mib).toBeNull();
	});

	test('leaves unknown what MIG hides', async () => {
		const permissionError = '[Insufficient Permissions]';
		const {readings: samples} = await readLines([
			`0, 1, 535.1, A100, [N/A], ${permissionError}, ${permissionError}, 88, [Not Supported], 33, 0x0`,
		]);
		expect(samples[0][0]).toMatchObject({utilization: null, vram_used_mib: null, power_w: 88, power_limit_w: null});
	});

	test.each([
		['0x0000000000000113', []],
		['0x0000000000000024', ['power', 'thermal']],
		['0x0000000000000048', ['thermal', 'hardware']],
		['0x0000000000000080', ['hardware']],
	])('reads the reasons %s as %j', async (mask, throttle) => {
		expect((await readLines([formatGpuRow(0, 1, {mask})])).readings[0][0].throttle).toEqual(throttle);
	});

	test.each([
		['its older name', '*clocks_event*', readGpuFixture('load.csv'), ['power']],
		['no such field', '*clocks_*', readGpuFixture('load.csv').replace(/, 0x\w+/, ''), null],
	])('finds a query for a driver whose throttle field has %s', async (_, rejectedQueryPattern, output, throttle) => {
		const rejectScript = `case "$1" in ${rejectedQueryPattern}) ${buildPrintCommand(readGpuFixture('unknown-field.txt'))}; exit 2;; esac`;
		installTools({'nvidia-smi': `${rejectScript}\n${buildPrintCommand(output)}${blockingCommand}`});
		expect((await startGpuWatch()).readings).toEqual([[{...loadedSample, throttle}]]);
	});
});

describe('amd-smi', () => {
	const createQuantity = (value, unit) => ({value, unit});
	const staticInfo = [
		{
			gpu: 0,
			asic: {market_name: 'MI300X'},
			driver: {version: '6.8.5'},
			limit: {socket_power: createQuantity(750, 'W')},
		},
		{gpu: 1, asic: {market_name: 'N/A'}, driver: 'N/A', limit: 'N/A'},
	];
	const metrics = [
		{
			gpu: 0,
			usage: {gfx_activity: createQuantity(80, '%')},
			power: {socket_power: createQuantity(512, 'W'), throttle_status: 'UNTHROTTLED'},
			temperature: {edge: 'N/A', hotspot: createQuantity(66, 'C')},
			mem_usage: {used_vram: createQuantity(1000, 'MB'), total_vram: createQuantity(196_592, 'MB')},
		},
		{gpu: 1, usage: 'N/A', power: {socket_power: createQuantity('N/A', 'W'), throttle_status: 'THROTTLED'}},
	];

	test.each([
		['a list', entries => JSON.stringify(entries, null, 4)],
		['gpu_data after a warning', entries => `[WARNING] Not in group render\n${JSON.stringify({gpu_data: entries})}`],
	])('reads %s, also where nvidia-smi is installed but fails', async (_, formatOutput) => {
		installTools({
			'nvidia-smi': 'echo No devices were found; exit 6',
			'amd-smi': `if [ "$1" = static ]; then ${buildPrintCommand(formatOutput(staticInfo))}; else ${buildPrintCommand(formatOutput(metrics))}; fi`,
		});
		const {readings: samples, hardware, sources} = await startGpuWatch();
		await waitUntilRealTime(() => samples.length > 1);
		const [firstGpu, secondGpu] = samples[1];
		expect(firstGpu).toEqual({
			index: 0,
			name: 'MI300X',
			utilization: 0.8,
			vram_used_mib: 1000,
			vram_total_mib: 196_592,
			power_w: 512,
			power_limit_w: 750,
			temperature_c: 66,
			throttle: [],
		});
		expect(Object.values(secondGpu).filter(value => value !== null)).toEqual([1, 'AMD GPU']);
		expect(hardware).toMatchObject({gpu: 'MI300X + AMD GPU', driver: '6.8.5', vram_total_mib: null});
		expect(sources).toEqual(['this machine, by amd-smi']);
	});
});

describe('a DCGM exporter', () => {
	const formatSeries = (labels, values) =>
		Object.entries(values)
			.map(([field, value]) => `DCGM_FI_${field}{${labels},modelName="A100",DCGM_FI_DRIVER_VERSION="570.1"} ${value}\n`)
			.join('');
	const gpuFields = {DEV_GPU_UTIL: 90, DEV_FB_USED: 700, DEV_FB_FREE: 250, DEV_FB_RESERVED: 50, DEV_POWER_USAGE: 300.5};
	const watchExporter = text => startGpuWatch({exporter: async () => text});

	test('counts a GPU once however many pods share it', async () => {
		const values = {...gpuFields, DEV_GPU_TEMP: 2_147_483_634, DEV_CLOCKS_EVENT_REASONS: 32};
		const {readings: samples, hardware} = await watchExporter(
			formatSeries('gpu="3",pod="a"', values) + formatSeries('gpu="3",pod="b"', values),
		);
		const expectedMetrics = {
			utilization: 0.9,
			vram_used_mib: 700,
			vram_total_mib: 1000,
			power_w: 300.5,
			throttle: ['thermal'],
		};
		expect(samples).toEqual([[{index: 3, name: 'A100', power_limit_w: null, temperature_c: null, ...expectedMetrics}]]);
		expect(hardware).toMatchObject({gpu: 'A100', driver: '570.1', gpu_source: 'DCGM exporter at --gpu-url'});
	});

	test('reads the field names and base units of exporter 4.9', async () => {
		const values = {
			DEV_GPU_UTIL_RATIO: 0.75,
			DEV_FB_USED_BYTES: 60 * 2 ** 30,
			DEV_FB_CAPACITY_BYTES: 80 * 2 ** 30,
			DEV_BOARD_POWER_WATTS: 410,
			DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS: 700,
			DEV_GPU_TEMP_CELSIUS: 66,
		};
		const page = formatSeries('gpu="0"', values).replaceAll('FI_DRIVER', 'FI_SYSTEM_DRIVER');
		const {readings: samples, hardware} = await watchExporter(page);
		const memory = {vram_used_mib: 61_440, vram_total_mib: 81_920};
		expect(samples).toMatchObject([
			[{utilization: 0.75, power_w: 410, power_limit_w: 700, temperature_c: 66, ...memory}],
		]);
		expect(hardware.driver).toBe('570.1');
	});

	test.each([
		[2 ** 31, 2048],
		[0x7f_ff_ff_f2, null],
		['9223372036854775794', null],
	])('tells a byte count from an error code: %s', async (bytes, expectedMib) => {
		const {readings: samples} = await watchExporter(
			formatSeries('gpu="0"', {DEV_FB_USED_BYTES: bytes, DEV_BOARD_POWER_WATTS: 90}),
		);
		expect(samples[0][0].vram_used_mib).toBe(expectedMib);
	});

	test('reports a page on which no field is supported', async () => {
		const {hardware} = await watchExporter(formatSeries('gpu="0"', {DEV_SM_CLOCK_HERTZ: 1e9}));
		expect(hardware.gpu_source).toMatch(/no utilization, memory or power/);
	});

	test('adds up the memory of MIG instances, but not their power', async () => {
		const values = {DEV_FB_USED: 10, DEV_FB_FREE: 90, DEV_POWER_USAGE: 120, PROF_GR_ENGINE_ACTIVE: 0.5};
		const {readings: samples} = await watchExporter(
			formatSeries('gpu="0",GPU_I_ID="1"', values) + formatSeries('gpu="0",GPU_I_ID="2"', values),
		);
		expect(samples).toMatchObject([[{vram_used_mib: 20, vram_total_mib: 200, power_w: 120, utilization: null}]]);
	});

	test('keeps the GPUs of several hosts apart', async () => {
		const text =
			formatSeries('gpu="0",Hostname="b"', gpuFields) + formatSeries('gpu="0",Hostname="a"', {DEV_POWER_USAGE: 60});
		expect((await watchExporter(text)).readings[0]).toMatchObject([
			{index: 0, power_w: 60, vram_total_mib: null},
			{index: 1, power_w: 300.5},
		]);
	});

	test('does not report a repeated sample as a new one', async () => {
		scaleDownDelays();
		const watts = [60, 60];
		const {readings: samples} = await startGpuWatch({
			exporter: async () => formatSeries('gpu="0"', {DEV_POWER_USAGE: watts.shift() ?? 300}),
		});
		await waitUntilRealTime(() => samples.length > 1);
		expect(samples.map(([gpu]) => gpu.power_w)).toEqual([60, 300]);
	});

	test('reports why there are no metrics, and keeps polling', async () => {
		scaleDownDelays();
		const exporterResponses = [() => Promise.reject(new Error('refused')), () => '<html>'];
		const {readings: samples, sources} = await startGpuWatch({
			exporter: async () => exporterResponses.shift()?.() ?? formatSeries('gpu="0"', gpuFields),
		});
		await waitUntilRealTime(() => samples.length > 0);
		expect(sources).toEqual([
			'DCGM exporter: refused',
			'DCGM exporter: no DCGM metrics at --gpu-url',
			'DCGM exporter at --gpu-url',
		]);
	});

	test('cannot write to the terminal through a name', async () => {
		const {hardware, readings: samples} = await watchExporter(
			'DCGM_FI_DEV_GPU_UTIL{gpu="0",modelName="A\u001B[2J\\n100"} 1',
		);
		expect([hardware.gpu, samples[0][0].name]).toEqual(['A 100', 'A 100']);
	});
});
