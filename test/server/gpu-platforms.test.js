import {readFileSync} from 'node:fs';
import {totalmem} from 'node:os';
import {describe, expect, test} from 'vitest';
import {blockingCommand, buildPrintCommand, installTools, readGpuFixture, startGpuWatch} from '../helpers/gpu.js';

/** Synthetic output in the format of published ioreg captures. */
const ioregOutput = readFileSync(new URL('../../fixtures/gpu/ioreg-apple-silicon.txt', import.meta.url), 'utf8');
const serverUrl = new URL('http://127.0.0.1:8080');

describe('on macOS', () => {
	function watchOnMacos(output, listener = 'Python') {
		installTools({ioreg: buildPrintCommand(output), lsof: buildPrintCommand(`p501\nc${listener}\nf3`)});
		return startGpuWatch({serverUrl, platform: 'darwin'});
	}

	test("ioreg gives the GPU's use and its share of the unified memory", async () => {
		const {readings: samples, hardware} = await watchOnMacos(ioregOutput);
		const memory = {vram_used_mib: 20_480, vram_total_mib: Math.round(totalmem() / 2 ** 20)};
		expect(samples[0]).toMatchObject([{utilization: 0.93, ...memory, power_w: null, temperature_c: null}]);
		expect(hardware).toMatchObject({gpu: 'Apple M3 Max (40 cores)', gpu_source: 'this machine, by ioreg'});
	});

	test('a missing metric is unknown', async () => {
		const {readings: samples} = await watchOnMacos(
			ioregOutput.replace(/.*"(PerformanceStatistics|model|gpu-core-count)".*\n/g, ''),
		);
		expect(samples[0]).toMatchObject([{name: 'Apple GPU', utilization: null, vram_used_mib: null}]);
	});

	test("an Intel Mac's GPU is not taken for one with unified memory", async () => {
		const {readings: samples, hardware} = await watchOnMacos(
			ioregOutput.replaceAll('AGXAcceleratorG15X', 'IntelAccelerator'),
		);
		expect(samples).toEqual([]);
		expect(hardware.gpu_source).toBe('ioreg: no Apple silicon GPU');
	});

	test("a laptop's GPU is not shown for a server behind a tunnel", async () => {
		expect((await watchOnMacos(ioregOutput, 'ssh')).hardware).toEqual({gpu_source: 'ssh tunnel; set --gpu-url'});
	});
});

test.each([
	['ollama.exe', 'this machine, by nvidia-smi'],
	['ssh.exe', 'ssh tunnel; set --gpu-url'],
	['svchost.exe', "this machine, maybe not the server's"],
])('on a German Windows, a port held by %s gives "%s"', async (program, source) => {
	const connections = [
		'  Proto  Lokale Adresse         Remoteadresse          Status           PID',
		'  TCP    0.0.0.0:18080          0.0.0.0:0              ABHÖREN          77',
		'  TCP    127.0.0.1:8080         0.0.0.0:0              ABHÖREN          4120',
		'  TCP    127.0.0.1:8080         127.0.0.1:50211        HERGESTELLT      77',
		'  TCP    [::1]:8080             [::]:0                 ABHÖREN          4120',
	];
	const tasks = ['"plink.exe","77","Console","1","4.120 K"', `"${program}","4120","Console","1","9.000 K"`];
	installTools({
		netstat: buildPrintCommand(connections.join('\r\n')),
		tasklist: buildPrintCommand(tasks.join('\r\n')),
		'nvidia-smi': buildPrintCommand(readGpuFixture('idle.csv')) + blockingCommand,
	});
	expect((await startGpuWatch({serverUrl, platform: 'win32'})).hardware.gpu_source).toBe(source);
});
