import {execFile} from 'node:child_process';
import {existsSync, readFileSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {setTimeout as sleep} from 'node:timers/promises';
import {promisify} from 'node:util';
import {describe, expect, onTestFinished, test, vi} from 'vitest';
import {resultSchema} from '../../source/results/schema.ts';
import {addMissingClaims} from '../../source/results/store/migrate.ts';
import {bundlePath, createTempDirectory, runCli} from '../helpers/cli.js';
import {createLoopResult, writeTempFile} from '../helpers/results.js';
import {startTestSimulator} from '../helpers/simulator.js';
import {spawnInTerminal} from '../helpers/terminal.js';

/**
 * Runs the CLI under a shell that writes its process id to `pid` first, and prints its exit status and the terminal
 * modes afterwards.
 */
function spawnUnderShell(args, {redirect = '', ...options} = {}) {
	const cwd = createTempDirectory();
	const script = `sh -c 'echo $$ > pid; exec "$@"' sh "$@" ${redirect}; echo "status $?"; stty -a; echo over; read _`;
	const terminal = spawnInTerminal('sh', ['-c', script, 'sh', process.execPath, bundlePath, ...args], {
		cwd,
		...options,
	});
	onTestFinished(() => terminal.child.kill('SIGHUP'));
	const path = join(cwd, 'out.json');
	return {
		...terminal,
		cwd,
		signal: name => process.kill(Number(readFileSync(join(cwd, 'pid'), 'utf8')), name),
		journal: () => readFileSync(`${path}.journal`, 'utf8'),
		async result() {
			await vi.waitUntil(() => existsSync(path) && !existsSync(`${path}.journal`), {timeout: 60_000});
			return resultSchema.parse(JSON.parse(readFileSync(path, 'utf8')));
		},
	};
}

/** Starts a 2,000-turn run and resolves once two turns have finished. */
async function startLongRun(options) {
	const {url} = await startTestSimulator({speed: 1, prefill_tok_s: 1e6, decode_tok_s: 25});
	const step = {kind: 'loop', agents: 1, mode: ['warm', 'cold'], turns: 2000};
	const sizes = {first_turn_tokens: 200, growth_tokens: 8, output_tokens: 3};
	const scenario = join(createTempDirectory(), 'long.json');
	writeFileSync(scenario, JSON.stringify({name: 'long', steps: [{...step, ...sizes}]}));
	const terminal = spawnUnderShell(['run', scenario, '--url', url, '--out', 'out.json'], options);
	await terminal.waitFor(/1 warm[,:] turn ([3-9]|\d\d+)\//);
	return terminal;
}

async function expectRestored(terminal, status) {
	await terminal.waitFor(/^over/m);
	expect(terminal.text()).toContain(`status ${status}`);
	expect(terminal.text()).toMatch(/\sicanon\s[\s\S]*\secho\s/);
	expect(terminal.screen.buffer.active.type).toBe('normal');
	expect(terminal.screen.modes.wraparoundMode).toBe(true);
	expect(terminal.written().lastIndexOf('[?25h')).toBeGreaterThan(terminal.written().lastIndexOf('[?25l'));
	expect(terminal.written()).not.toContain('\u001B[3J');
}

const getCompletedTurns = result => result.loops[0].levels[0].turns_ok;

/** Asserts that a stopped run left a result file, the summary and a restored terminal. */
async function expectStopped(terminal, status, levels = /■ 1 warm/) {
	await expectRestored(terminal, status);
	expect(terminal.text()).toMatch(new RegExp(`Agent loop[\\s\\S]*${levels.source}[\\s\\S]*Saved .*out\\.json`));
	expect(getCompletedTurns(await terminal.result())).toBeGreaterThanOrEqual(2);
}

const countScreenClears = terminal => terminal.written().split('\u001B[2J').length - 1;

// Starting a run dominates the cost of these tests, so each test checks several behaviours on one run.

describe('show, on a run that is still going,', () => {
	async function startFollower(run) {
		const showTerminal = spawnUnderShell(['show', run.cwd]);
		await showTerminal.waitFor(/stop following/);
		return showTerminal;
	}

	test('follows it, leaves it running, and reports when SIGTERM has ended it', async () => {
		const run = await startLongRun();
		const [interruptedFollower, remainingFollower] = await Promise.all([startFollower(run), startFollower(run)]);
		const turn = /turn (\d+)\//.exec(interruptedFollower.text())[1];
		await interruptedFollower.waitFor(new RegExp(`turn (?!${turn}/)\\d+/`));
		interruptedFollower.child.write('\u0003');
		await expectRestored(interruptedFollower, 130);
		expect(interruptedFollower.text()).toContain('The run continues.');
		const {length} = run.journal();
		await vi.waitUntil(() => run.journal().length > length, {timeout: 60_000});

		run.signal('SIGTERM');
		expect(await remainingFollower.waitFor(/The run has ended\. Saved/)).toMatch(/TTFT per turn[\s\S]*q quit/);
		await expectStopped(run, 143);
		expect(countScreenClears(run)).toBe(1);
	});

	test('reports that it died after SIGKILL', async () => {
		const run = await startLongRun();
		const showTerminal = await startFollower(run);
		run.signal('SIGKILL');
		expect(await showTerminal.waitFor(/The run died after/)).toMatch(/TTFT per turn[\s\S]*q quit/);
	});
});

describe('a run in a terminal', () => {
	test('shows the four panels, and exits cleanly on SIGHUP', async () => {
		const terminal = await startLongRun();
		expect(terminal.text()).toMatch(/TTFT per turn.*Decode per stream[\s\S]*Cache hits.*Concurrency/);
		terminal.signal('SIGHUP');
		await expectStopped(terminal, 129);
		expect(countScreenClears(terminal)).toBe(1);
	});

	test('saves when the terminal is closed', async () => {
		const terminal = await startLongRun();
		terminal.child.destroy();
		expect(getCompletedTurns(await terminal.result())).toBeGreaterThanOrEqual(2);
	});

	test('saves on a signal while the terminal is stopped with Ctrl-S, and restores it afterwards', async () => {
		const terminal = await startLongRun({redirect: '< /dev/null'});
		terminal.child.write('\u0013');
		// A resize triggers an immediate full redraw, which blocks on the stopped terminal.
		terminal.resize(100, 30);
		await sleep(300);
		terminal.signal('SIGTERM');
		expect(getCompletedTurns(await terminal.result())).toBeGreaterThanOrEqual(2);
		terminal.child.write('\u0011');
		await expectRestored(terminal, 143);
	});

	test('draws one complete frame after each resize, survives a 1x1 terminal, and exits cleanly on q', async () => {
		const terminal = await startLongRun({columns: 120, rows: 40});
		terminal.resize(60, 12);
		expect(await terminal.waitFor(/^ TTFT +1 warm/m)).not.toMatch(/[╭│╰]/);
		terminal.resize(120, 40);
		const lines = (await terminal.waitFor(/^╭.{118}╮$/m)).split('\n');
		expect([lines.length, lines[0], lines[39]]).toEqual([
			40,
			expect.stringMatching(/^ turnscope/),
			expect.stringMatching(/^ q save/),
		]);
		expect(lines.filter(line => /^[╭│╰]/.test(line) && line.length !== 120)).toEqual([]);

		const outputOffset = terminal.written().length;
		terminal.child.resize(1, 1);
		terminal.child.write('?');
		await vi.waitUntil(() => terminal.written().includes('\u001B[2J', outputOffset), {timeout: 60_000});
		terminal.child.resize(120, 40);
		await terminal.waitFor(/Freeze the view/);
		terminal.child.write('q');
		await expectStopped(terminal, 0);
	});

	test('f freezes the view while measurement continues, s skips to the next level, and Ctrl-C exits cleanly', async () => {
		const terminal = await startLongRun({env: {CI: 'true', NO_COLOR: '1'}});
		terminal.child.write('f');
		const frozenText = await terminal.waitFor(/FROZEN/);
		terminal.child.write('s');
		await vi.waitUntil(() => terminal.journal().includes('"skipped"'), {timeout: 60_000});
		expect(terminal.text()).toBe(frozenText);
		terminal.child.write('f');
		await terminal.waitFor(/» 1 warm .*▶ 1 cold/);
		terminal.child.write('\u0003');
		await expectStopped(terminal, 130, /» 1 warm/);
		expect(countScreenClears(terminal)).toBe(1);
		expect(terminal.written()).not.toContain('38;5');
	});

	test('says which of several repeats it is', async () => {
		const {url} = await startTestSimulator({speed: 1, prefill_tok_s: 1e6, decode_tok_s: 25});
		const scenario = join(createTempDirectory(), 'long.json');
		const step = {kind: 'loop', agents: 1, mode: 'warm', turns: 2000, first_turn_tokens: 200, growth_tokens: 8};
		writeFileSync(scenario, JSON.stringify({steps: [{...step, output_tokens: 3}]}));
		const terminal = spawnUnderShell(['run', scenario, '--url', url, '--repeat', '3']);
		await terminal.waitFor(/^ turnscope .*Run 1 of 3[\s\S]*1 warm, turn [3-9]/);
		terminal.child.write('s');
		await terminal.waitFor(/^ turnscope .*simulated-27b.*Run 2 of 3/);
		terminal.child.write('q');
		await expectRestored(terminal, 0);
	});

	test('writes plain lines to a dumb terminal', async () => {
		const terminal = await startLongRun({env: {TERM: 'dumb'}});
		terminal.signal('SIGINT');
		await terminal.waitFor(/status 130/);
		expect(terminal.written()).not.toContain('\u001B');
	});
});

describe('show', () => {
	const writeResultFile = () => writeTempFile(addMissingClaims(createLoopResult()));

	test('opens the panels in a terminal, where keys work and q leaves', async () => {
		const terminal = spawnUnderShell(['show', writeResultFile()]);
		await terminal.waitFor(/TTFT per turn[\s\S]*1 warm[\s\S]*q quit/);
		terminal.child.write('?');
		await terminal.waitFor(/Help/);
		terminal.child.write('\u001B[B');
		await terminal.waitFor(/↑ 1 more/);
		terminal.child.write('\u001B');
		await terminal.waitFor(/TTFT per turn/);
		terminal.child.write('q');
		await expectRestored(terminal, 0);
	});

	test('restores the terminal on a signal', async () => {
		const terminal = spawnUnderShell(['show', writeResultFile()]);
		await terminal.waitFor(/q quit/);
		terminal.signal('SIGTERM');
		await expectRestored(terminal, 143);
	});

	test('prints tables to a pipe, and the result with --json', async () => {
		const path = writeResultFile();
		const [tables, json] = await Promise.all([runCli(['show', path]), runCli(['show', path, '--json'])]);
		expect(tables.stdout).toMatch(/Agent loop\nagents .*TTFT mean.*\n✔ 1 warm +16\/16/);
		expect(tables.stdout).not.toContain('\u001B');
		expect(JSON.parse(json.stdout)).toEqual(JSON.parse(readFileSync(path, 'utf8')));
	});
});

test('the picture script writes a frame as SVG, with untrusted text escaped', async () => {
	const result = createLoopResult();
	const [file, outputPath] = [
		writeTempFile({...result, claims: [], status: 'interrupted', status_reason: '<script>'}),
		join(createTempDirectory(), 'frame.svg'),
	];
	const options = ['--out', outputPath, '--size', '80x24', '--light', '--when', 'q quit', '--after', '0'];
	await promisify(execFile)(process.execPath, [
		join(bundlePath, '../../scripts/picture.mjs'),
		...options,
		'--',
		'show',
		file,
	]);
	const svg = readFileSync(outputPath, 'utf8');
	expect(svg).toMatch(/^<svg .*width="748" height="460"[\s\S]*>TTFT<.*>per<.*>turn</);
	expect(svg).toContain('&#60;script&#62;');
});
