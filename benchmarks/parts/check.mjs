import {stripVTControlCharacters} from 'node:util';
import {getMonotonicMs} from '../harness/clock.mjs';
import {launchCommand} from '../harness/launch.mjs';
import {withSimulator} from '../harness/simulator.mjs';

/** llmprobe prints the model settings, then one paragraph of conformance tests, and then starts its model tests. */
const endOfConformance = /^model: (.+\n)+\n(.+\n)+\n/m;

/** Both tools exit with status 1 when the server fails a check. Such a run is no shorter, so its duration is valid. */
const allowExitStatusOne = command => ['bash', '-c', '"$@"; [ $? -le 1 ]', 'bash', ...command];

async function measureCheckSeconds(bench, {program}, url) {
	const command = allowExitStatusOne([...program, 'check', '--url', url, '--plain', '--out', 'check.json', '--force']);
	return (await launchCommand(bench, command, {folder: bench.home}).finished).wallMs / 1000;
}

async function measureConformanceSeconds(bench, {program}, url) {
	const startedMs = getMonotonicMs();
	let output = '';
	let endedMs;
	function onOutput(text) {
		output += text;
		if (!endOfConformance.test(stripVTControlCharacters(output))) return;
		endedMs ??= getMonotonicMs();
		stop();
	}
	const {finished, stop} = launchCommand(bench, [...program, url, '--no-bench', '--no-save'], {
		folder: bench.home,
		onOutput,
	});
	await finished.catch(error => {
		if (!endedMs) throw error;
	});
	return (endedMs - startedMs) / 1000;
}

export async function measureCheck(bench) {
	const measureSeconds = (tool, url) =>
		(tool.name === 'llmprobe' ? measureConformanceSeconds : measureCheckSeconds)(bench, tool, url);
	const tools = ['turnscope', 'before', 'llmprobe'];
	await bench.each(
		['On the simulator (s)'],
		async tool => [await withSimulator(bench, url => measureSeconds(tool, url))],
		tools,
	);
	const {'check-url': url} = bench.options;
	if (url) await bench.each(['On a real engine (s)'], async tool => [await measureSeconds(tool, url)], tools);
}
