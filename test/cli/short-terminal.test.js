import {expect, test} from 'vitest';
import {createTempDirectory, runCli} from '../helpers/cli.js';
import {createLoopResult, writeTempFile} from '../helpers/results.js';
import {startTestSimulator} from '../helpers/simulator.js';

/** Returns a command's full output on an 80-column terminal, and the part that remains visible above the prompt. */
async function captureTerminalOutput(args, rows, cwd) {
	const {stdout} = await runCli([...args, '--plain'], {cwd, env: {NO_COLOR: '1'}, terminal: {columns: 80, rows}});
	const lines = stdout.trimEnd().split('\n');
	const visibleLines = lines.flatMap(line => line.match(/.{1,80}/g) ?? '').slice(1 - rows);
	expect(lines.length).toBeGreaterThan(rows);
	return {all: stdout, visibleText: visibleLines.join('\n')};
}

test("a run ends with each step's summary and the fix", async () => {
	const {all: fullOutput, visibleText} = await captureTerminalOutput(
		['demo', '--mode', 'warm', '--set', 'output_tokens=16'],
		24,
	);
	expect(visibleText).toMatch(
		/⚠ 4 agents are too many for the cache[\s\S]*→ Run 2 agents[\s\S]*✔ 6 tool checks passed/,
	);
	expect(fullOutput.match(/too many for the cache/g)).toHaveLength(1);
});

test('the checks that share a line are counted as the verdict counts them', async () => {
	const {url} = await startTestSimulator({speed: 1000, window: 131_072, pool_tokens: 262_144});
	const {all: fullOutput} = await captureTerminalOutput(['check', '--url', url], 12);
	expect(fullOutput).toMatch(/^✔ checks +a plain response and 6 tool checks passed.*^PASS: 6 tool checks/ms);
});

test('a check of a server with many defects ends with the fixes for its failure and the verdict', async () => {
	const {url} = await startTestSimulator({
		speed: 1,
		prefix_caching: false,
		second_system: 'drop',
		apis: ['chat', 'responses'],
		parser_faults: ['strips_whitespace', 'stringifies_values', 'cuts_at_split_character'],
	});
	const {all: fullOutput, visibleText} = await captureTerminalOutput(['check', '--url', url], 24);
	expect(visibleText).toMatch(/^→ Update the engine.*^→ [^→]*--enable-prefix-caching[^→]*\n\nFAIL: /ms);
	expect(fullOutput.match(/Update the engine|--enable-prefix-caching/g)).toHaveLength(2);
});

test('a tap ends with the cache misses, their cause and the fix', async () => {
	const {visibleText} = await captureTerminalOutput(['demo', 'tap'], 24);
	expect(visibleText).toMatch(/⚠ 5 of 36 turns were recomputed.*\n⚠ One cause explains 3[\s\S]*→ [\s\S]*\nSaved /);
});

test('a watch ends with its verdict', async () => {
	const {url} = await startTestSimulator();
	const {visibleText} = await captureTerminalOutput(['watch', '--url', url, '--duration', '3'], 8);
	expect(visibleText).toMatch(/No request finished during the watch\./);
});

test('the interruption notice stays visible', async () => {
	const file = writeTempFile({...createLoopResult(), status: 'interrupted', status_reason: 'Ctrl-C'});
	expect((await captureTerminalOutput(['show', file], 10)).visibleText).toMatch(/Stopped early: Ctrl-C\./);
});

test('a comparison of three ends with the ranking, and a history that lists every run with its trend', async () => {
	const cwd = createTempDirectory();
	const files = [];
	for (const decode_tok_s of [100, 50, 25]) {
		const {url} = await startTestSimulator({speed: 1, decode_tok_s});
		const workloadArguments = [
			'--agents',
			'1',
			'--mode',
			'warm',
			'--turns',
			'4',
			'--set',
			'output_tokens=8',
			'--as',
			'pi',
		];
		files.push(`${decode_tok_s}.json`);
		await runCli(['run', '--url', url, ...workloadArguments, '--out', files.at(-1)], {cwd});
	}
	const ranking = await captureTerminalOutput(['compare', ...files], 8, cwd);
	expect(ranking.visibleText).toContain('50.json and 25.json are slower than 100.json, which is best');
	expect(new Set(/^url +(.*)$/m.exec(ranking.all)[1].split(/ +/)).size).toBe(3);
	expect((await captureTerminalOutput(['history', '.'], 10, cwd)).visibleText).toMatch(/^[⚠✘] .*worse[\s\S]* 3 runs /m);
});
