import type {Clock} from '../base/clock.ts';
import type {RunRecord} from '../schema/records.ts';
import {watchGpus} from '../server/gpu/gpu.ts';
import type {Target} from '../server/target.ts';

export type RecordSink = (record: RunRecord) => void;

const sampleInterval_ms = 1000;
/** Only a thread that times requests needs fine-grained event-loop delay measurements. */
const fineTick_ms = 50;

/**
 * Samples this thread's event-loop delay and utilisation. If either is high, the measured latencies reflect the client
 * rather than the server.
 */
function monitorClientLoad(record: RecordSink, clock: Clock, tick_ms: number): () => void {
	let due_ms = performance.now() + tick_ms;
	let delay_max_ms = 0;
	let tickCount = 0;
	let rss_mib = 0;
	let utilizationBaseline = performance.eventLoopUtilization();

	function recordSample(): void {
		const {user, system} = process.cpuUsage();
		const {utilization} = performance.eventLoopUtilization(utilizationBaseline);
		try {
			rss_mib = Math.round(process.memoryUsage.rss() / 2 ** 20);
		} catch {
			// RSS is read from a file, which cannot be opened once the open-file limit is reached.
		}
		record({
			type: 'client_sample',
			sample: {t_s: clock.now(), cpu_s: (user + system) / 1e6, rss_mib, utilization, delay_max_ms},
		});
		utilizationBaseline = performance.eventLoopUtilization();
		delay_max_ms = 0;
		tickCount = 0;
	}

	const timer = setInterval(() => {
		const now_ms = performance.now();
		delay_max_ms = Math.max(delay_max_ms, now_ms - due_ms);
		due_ms = now_ms + tick_ms;
		// Reports a long delay immediately, while the affected level is still running.
		if (++tickCount * tick_ms >= sampleInterval_ms || delay_max_ms > tick_ms * 2) recordSample();
	}, tick_ms);
	return () => {
		clearInterval(timer);
		recordSample();
	};
}

/** Samples the GPUs and turnscope's own load, in real time, until the returned function is called. */
export function sampleMachine(record: RecordSink, {server, gpus}: Target, measuresLatency: boolean): () => void {
	const {clock} = server;
	const stopClientLoadMonitor = monitorClientLoad(record, clock, measuresLatency ? fineTick_ms : sampleInterval_ms);

	async function scrapeExporter(): Promise<string> {
		const path = gpus?.address.path;
		const response = await gpus?.get(path && path !== '/' ? path : '/metrics');
		if (!response?.ok) throw new Error(response?.error ?? '');
		return response.text;
	}

	const gpuWatch = watchGpus({
		serverUrl: new URL(server.address.origin),
		...(gpus && {exporter: scrapeExporter}),
		onSample: gpuMetrics => record({type: 'gpu_sample', sample: {t_s: clock.now(), gpus: gpuMetrics}}),
		onHardware: hardware => record({type: 'learned', hardware}),
	});

	return () => {
		gpuWatch.stop();
		stopClientLoadMonitor();
	};
}
