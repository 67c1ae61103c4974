import {mkdirSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {fillOutputModeRow, launchInOutputMode} from '../harness/output-modes.mjs';
import {formatNumber} from '../harness/table.mjs';
import {runCachedTrial} from '../harness/trial.mjs';
import {readJson} from '../tools/common.mjs';

const seedLoad = {streams: 50, turns: 20, promptTokens: 512, outputTokens: 6, intervalMs: 10, spacingMs: 0.5};
const dayMs = 86_400_000;

/** Serializes in the saved-result layout, where `history` reads only the lines before `requests`. */
const serializeResult = ({requests, ...summary}) =>
	`${JSON.stringify(summary, null, '\t').slice(0, -2)},\n\t"requests": [\n${requests.map(request => `\t\t${JSON.stringify(request)}`).join(',\n')}\n\t]\n}\n`;

/**
 * Derives a result from `seed`, a real run of 1,000 requests: repeats it for more agents, shifts it by `day` days and
 * perturbs its timings.
 */
function createVariant(seed, requestCount, day) {
	const requests = Array.from({length: requestCount}, (_, index) => {
		const request = seed.requests[index % seed.requests.length];
		const factor = 1 + Math.sin(index + day) / 10;
		return {
			...request,
			agent: request.agent + Math.floor(index / seed.requests.length) * seedLoad.streams,
			ttft_s: request.ttft_s * factor,
			e2e_s: request.e2e_s * factor,
			decode_tok_s: request.decode_tok_s && request.decode_tok_s / factor,
		};
	});
	return {...seed, generated: new Date(Date.parse(seed.generated) + day * dayMs).toISOString(), requests};
}

/** Writes `fileCount` results into a new directory and returns their paths. */
function writeResults(bench, seed, directory, fileCount, requestCount) {
	mkdirSync(join(bench.home, directory));
	return Array.from({length: fileCount}, (_, day) => {
		const path = join(directory, `${day}.json`);
		writeFileSync(join(bench.home, path), serializeResult(createVariant(seed, requestCount, day)));
		return path;
	});
}

export async function measureResultFiles(bench) {
	const seed = readJson((await runCachedTrial(bench, bench.tool('turnscope'), seedLoad)).folder, 'result.json');
	const smallSetPaths = writeResults(bench, seed, 'few', 10, 1000);
	const largeSetPaths = writeResults(bench, seed, 'many', 365, 1000);
	const largeFilePaths = writeResults(bench, seed, 'large', 2, 100_000);
	const commands = {
		'`show`, 1,000 requests': ['show', smallSetPaths[0]],
		'`show`, 100,000 requests': ['show', largeFilePaths[0]],
		'`compare`, 2 files of 1,000 requests': ['compare', ...smallSetPaths.slice(0, 2)],
		'`compare`, 10 files of 1,000 requests': ['compare', ...smallSetPaths],
		'`compare`, 2 files of 100,000 requests': ['compare', ...largeFilePaths],
		'`history`, 10 files of 1,000 requests': ['history', 'few'],
		[`\`history\`, ${largeSetPaths.length} files of 1,000 requests`]: ['history', 'many'],
	};
	async function measureCost(outputMode, command) {
		const {wallMs, peakBytes} = await launchInOutputMode(bench, outputMode, command, {leaves: true}).finished;
		return {value: wallMs / 1000, peakBytes};
	}
	for (const [label, command] of Object.entries(commands))
		await fillOutputModeRow(bench, label, outputMode => measureCost(outputMode, command));
	for (const format of ['csv', 'md', 'html', 'vllm']) {
		await bench.row(`\`export --format ${format}\`, 100,000 requests`, ['In a terminal'], async () => {
			const command = ['export', largeFilePaths[0], '--format', format, '--out', `out.${format}`];
			const {value, peakBytes} = await measureCost({args: [], terminal: true}, command);
			return [`${formatNumber(value)} / ${formatNumber(peakBytes / 1e6)}`];
		});
	}
}
