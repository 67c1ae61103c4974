import {runCachedTrial} from '../harness/trial.mjs';

/** Returns two loads that differ only in `outputTokens`: the short one, then the long one. */
export const buildCpuLoads = (streams, api = 'chat') =>
	[40, streams > 256 ? 200 : 360].map(outputTokens => ({
		api,
		streams,
		outputTokens,
		promptTokens: 512,
		ttftMs: 200,
		sampleMs: 100,
	}));

/** At 1,024 streams, the Python tools saturate their core and lag behind the server. */
export const compiledTools = ['turnscope', 'before', 'floor', 'vllm-bench'];

const rows = [
	{label: 'Chat Completions, 256 streams', loads: buildCpuLoads(256)},
	{label: 'Chat Completions, 1,024 streams', loads: buildCpuLoads(1024), tools: compiledTools},
	{
		label: 'Messages, 256 streams',
		loads: buildCpuLoads(256, 'messages'),
		tools: ['turnscope', 'before', 'floor', 'aiperf'],
	},
	{
		label: 'Responses, 256 streams',
		loads: buildCpuLoads(256, 'responses'),
		tools: [...compiledTools, 'vllm', 'guidellm', 'aiperf'],
	},
];

/** Excludes start-up CPU time from both runs: for a Python tool its variation exceeds the cost of all tokens. */
const getLoadCpuMs = ({cpuMs, loaded}) => cpuMs - loaded.cpuMs;

const saturatedCoreRatio = 0.85;
const minStreamRatio = 0.9;

/** A lagging tool reads several tokens per read, which understates its CPU time per token. */
function getSaturationNote({truth, loaded, served}, streams) {
	if (truth.peakStreams < streams * minStreamRatio) return 'it fell behind, so its true cost is higher';
	const coreUtilization = (served.cpuMs - loaded.cpuMs) / (served.atMs - loaded.atMs);
	return coreUtilization > saturatedCoreRatio && 'it filled its core, so its true cost is higher';
}

export async function measureCpu(bench) {
	for (const {label, loads, tools} of rows) {
		const measureTool = async tool => {
			const shortRun = await runCachedTrial(bench, tool, loads[0]);
			const longRun = await runCachedTrial(bench, tool, loads[1]);
			const value =
				((getLoadCpuMs(longRun) - getLoadCpuMs(shortRun)) * 1000) /
				(longRun.truth.servedTokens - shortRun.truth.servedTokens);
			return [{value, note: getSaturationNote(longRun, loads[1].streams)}];
		};
		await bench.each([`${label} (µs)`], measureTool, tools);
	}
}
