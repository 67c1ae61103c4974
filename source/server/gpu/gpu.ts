import {cpus, machine, release, totalmem, type} from 'node:os';
import {setTimeout as delay} from 'node:timers/promises';
import {getErrorMessage} from '../../base/errors.ts';
import type {Platform} from '../../base/platform.ts';
import {sanitizeTerminalText, truncateText} from '../../base/text.ts';
import type {Hardware} from '../../schema/server.ts';
import type {GpuMetrics} from '../../schema/telemetry.ts';
import {amdSmiReader} from './gpu-amd.ts';
import {appleIoregReader} from './gpu-apple.ts';
import {createDcgmReader} from './gpu-dcgm.ts';
import {nvidiaSmiReader} from './gpu-nvidia.ts';
import type {GpuReader, GpuSampleSet} from './gpu-reader.ts';
import {locateServer} from './server-location.ts';
import {MissingToolError} from './subprocess.ts';

const getHostInfo = (): Partial<Hardware> => ({
	host_ram_gib: Number((totalmem() / 2 ** 30).toFixed(1)),
	cpu_threads: cpus().length || null,
	os: `${type()} ${release()} ${machine()}`,
});

function summarizeGpuHardware({gpus, driver}: GpuSampleSet): Partial<Hardware> {
	const countsByName = new Map<string, number>();
	for (const {name} of gpus) countsByName.set(name, (countsByName.get(name) ?? 0) + 1);
	const vramSizes = gpus.flatMap(gpu => gpu.vram_total_mib ?? []);
	return {
		gpu: [...countsByName].map(([name, count]) => (count > 1 ? `${count}x ${name}` : name)).join(' + '),
		vram_total_mib: vramSizes.length === gpus.length ? vramSizes.reduce((sum, size) => sum + size, 0) : null,
		driver,
	};
}

/** The first reader that returns a sample is used. */
function getPlatformReaders(platform: Platform): GpuReader[] {
	if (platform === 'darwin') return [appleIoregReader];
	return platform === 'win32' ? [nvidiaSmiReader] : [nvidiaSmiReader, amdSmiReader];
}

const idleTimeout_ms = 10_000;
const retryDelay_ms = {initial: 1000, max: 60_000};
const maxSourceLength = 60;
const maxNameLength = 80;

type GpuMonitorOptions = {
	serverUrl: URL;
	/** Selects the GPU tools to run. Defaults to the current platform. */
	platform?: Platform;
	/** Fetches the metrics text of a DCGM exporter, which is then used instead of the local GPUs. */
	exporter?: () => Promise<string>;
	/** An empty list means that sampling has stopped and the last sample is stale. */
	onSample(gpus: GpuMetrics[]): void;
	/** Receives the hardware fields that are new or have changed. */
	onHardware(hardware: Partial<Hardware>): void;
};

const sanitizeSample = ({gpus, driver}: GpuSampleSet): GpuSampleSet => ({
	gpus: gpus.map(gpu => ({...gpu, name: truncateText(sanitizeTerminalText(gpu.name), maxNameLength)})),
	driver: driver && truncateText(sanitizeTerminalText(driver), maxNameLength),
});

class GpuMonitor {
	#source = '';
	#gpuCount = 0;
	#isLive = false;

	constructor(
		readonly options: GpuMonitorOptions,
		readonly signal: AbortSignal,
	) {}

	async run(): Promise<void> {
		const {serverUrl, exporter, onHardware, platform = process.platform} = this.options;
		const location = await locateServer(serverUrl, platform, this.signal);
		if (this.signal.aborted) return;
		if (location.kind === 'here') onHardware(getHostInfo());
		if (exporter) return this.#streamWithRetries(createDcgmReader(exporter), 'DCGM exporter at --gpu-url', 0);
		if (location.kind === 'remote') return this.#reportUnavailable('remote server; set --gpu-url');
		if (location.kind === 'tunnel') return this.#reportUnavailable(`${location.program} tunnel; set --gpu-url`);

		const localReaders = getPlatformReaders(platform);
		let failure: string | null = null;
		for (const reader of localReaders) {
			const source =
				location.kind === 'here' ? `this machine, by ${reader.name}` : "this machine, maybe not the server's";
			const reason = await this.#streamSamples(reader, source);
			if (this.#gpuCount > 0) {
				this.#reportUnavailable(reason ?? `${reader.name} is gone`);
				return this.#streamWithRetries(reader, source, retryDelay_ms.initial);
			}
			failure ??= reason;
		}
		this.#reportUnavailable(failure ?? `no ${localReaders.map(({name}) => name).join(' or ')} here`);
	}

	async #streamWithRetries(reader: GpuReader, source: string, initialDelay_ms: number): Promise<never> {
		for (let delay_ms = initialDelay_ms; ;) {
			await delay(delay_ms, undefined, {signal: this.signal});
			const reason = await this.#streamSamples(reader, source);
			delay_ms = this.#isLive
				? retryDelay_ms.initial
				: Math.min(Math.max(delay_ms * 2, retryDelay_ms.initial), retryDelay_ms.max);
			this.#reportUnavailable(reason ?? `${reader.name} is gone`);
		}
	}

	/** Reports samples until `reader` fails. Returns the failure reason, or null if its tool is not installed. */
	async #streamSamples(reader: GpuReader, source: string): Promise<string | null> {
		// An unresponsive tool is not restarted: a process blocked in the driver cannot be killed, and each new one would
		// block too.
		const idleTimer = setTimeout(
			() => this.#reportUnavailable(`${reader.name} is not responding`),
			idleTimeout_ms,
		).unref();
		let latest: GpuSampleSet | null = null;
		try {
			for await (const sample of reader.read(this.signal)) {
				if (this.signal.aborted) break;
				idleTimer.refresh();
				latest = sample ?? latest;
				if (latest && (sample || !this.#isLive)) this.#reportSample(sanitizeSample(latest), source);
			}
			return `${reader.name} ended`;
		} catch (error) {
			return error instanceof MissingToolError ? null : `${reader.name}: ${getErrorMessage(error)}`;
		} finally {
			clearTimeout(idleTimer);
		}
	}

	#reportSample(sample: GpuSampleSet, source: string): void {
		if (sample.gpus.length > this.#gpuCount)
			this.options.onHardware({...summarizeGpuHardware(sample), gpu_source: source});
		else if (source !== this.#source) this.options.onHardware({gpu_source: source});
		this.#gpuCount = Math.max(this.#gpuCount, sample.gpus.length);
		this.#source = source;
		this.#isLive = true;
		this.options.onSample(sample.gpus);
	}

	#reportUnavailable(reason: string): void {
		if (this.signal.aborted) return;
		const source = truncateText(sanitizeTerminalText(reason), maxSourceLength);
		if (source !== this.#source) this.options.onHardware({gpu_source: source});
		if (this.#isLive) this.options.onSample([]);
		this.#source = source;
		this.#isLive = false;
	}
}

/**
 * Samples the server's GPUs in the background until `stop` is called. Errors are reported in `gpu_source` and never end
 * a run.
 */
export function watchGpus(options: GpuMonitorOptions): {stop(): void} {
	const stopController = new AbortController();
	new GpuMonitor(options, stopController.signal).run().catch(() => stopController.abort());
	return {stop: () => stopController.abort()};
}
