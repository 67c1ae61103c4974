import {closeSync, openSync, rmSync, statSync, writeSync} from 'node:fs';
import {join} from 'node:path';
import {formatNumber} from '../harness/table.mjs';
import {createClaudeCodeFormatter, formatCodexTurn, formatMooncakeTurn, formatWekaTurn} from '../harness/traces.mjs';
import {measureCommand} from '../harness/trial.mjs';

const inputs = [
	{label: 'Claude Code, one session', requests: 200, formatTurn: createClaudeCodeFormatter(11_600)},
	{label: 'Claude Code', requests: 50_000, formatTurn: createClaudeCodeFormatter(11_600)},
	{label: 'Claude Code, short lines', requests: 100_000, formatTurn: createClaudeCodeFormatter(400)},
	{label: 'Codex', requests: 50_000, formatTurn: formatCodexTurn},
	{label: 'WEKA, one object', requests: 20_000, formatTurn: formatWekaTurn},
	{label: 'Mooncake', requests: 200_000, formatTurn: formatMooncakeTurn},
];

const columns = ['Size (MB)', 'Requests', 'CPU time (s)', 'Memory (MB)'];

export async function measureImport(bench) {
	const {program} = bench.tool('turnscope');
	const tracePath = join(bench.home, 'trace.jsonl');
	for (const {label, requests, formatTurn} of inputs) {
		await bench.row(label, columns, async () => {
			const fileDescriptor = openSync(tracePath, 'w');
			for (let turn = 0; turn < requests; turn++) writeSync(fileDescriptor, formatTurn(turn, requests));
			closeSync(fileDescriptor);
			const {size} = statSync(tracePath);
			const importRun = await measureCommand(bench, [
				...program,
				'import',
				tracePath,
				'--out',
				'trace.yaml',
				'--force',
			]);
			rmSync(tracePath);
			if (!importRun.output.includes(`${formatNumber(requests)} requests`))
				throw new Error(importRun.output.split('\n')[0]);
			return [size / 1e6, requests, importRun.cpuMs / 1000, importRun.peakBytes / 1e6];
		});
	}
}
