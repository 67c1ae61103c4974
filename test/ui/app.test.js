import * as fc from 'fast-check';
import stringWidth from 'string-width';
import {describe, expect, onTestFinished, test, vi} from 'vitest';
import {evaluateCheck} from '../../source/check/gate.ts';
import {toolCheckNames} from '../../source/steps/toolcalls/names.ts';
import {
	buildCapacityRun,
	buildLoopRun,
	buildMatrixRun,
	buildToolcallsRun,
	createConnectingSnapshot,
	createFailure,
	createProbe,
	createRunBuilder,
	createRunningSnapshot,
	createToolCheck,
	runBuilders,
} from './runs.js';
import {createSavedSnapshot, openScreen, renderFrame, renderText} from './screen.jsx';

const wideSize = {columns: 160, rows: 50};
const getSavedSnapshot = kind => createSavedSnapshot(runBuilders[kind]().result());

function openTestScreen(takeSnapshot, options) {
	const screen = openScreen(takeSnapshot, options);
	onTestFinished(screen.close);
	return screen;
}

describe('a running loop', () => {
	const snapshot = createRunningSnapshot();

	test('fits its four panels, the finding and the keys into 80x24', async () => {
		const text = await renderText(createRunningSnapshot());
		for (const part of [
			/made-up-27b.* 3:45/,
			/TTFT per turn .*last 6\.90 s .*Decode per stream .*24\.0 tok\/s/,
			/Cache hits .*36% of 85%.*Concurrency .*est\. 2 fit at 20\.8K/,
			/KV cache █+ need 63K of 48K.* ⚠/,
			/2 running · 2 waiting/,
			/VRAM +█+░ 29\.1\/31\.4 GiB/,
			/97%.*412 W.*71 °C.*⚠ power/,
			/this machine, by nvidia-smi/,
			/○ 2 wait {2}◐ 1 prefill {2}● 1 decode/,
			/✔ 1 warm +✔ 1 cold +▶ 4 warm, turn 12\/16/,
			/^ turnscope.*\n ⚠ 4 agents are too many for the cache: .* a turn so far/,
			/→ Run 2 agents/,
			/q save and quit/,
		])
			expect(text).toMatch(part);
	});

	test("names each agent's state if there is enough space", async () => {
		expect(await renderText(createRunningSnapshot(), {rows: 30})).toMatch(
			/1 ● decode .*2 ◐ prefill.*\n.*3 ○ wait .*4 ○ wait/,
		);
	});

	test('highlights the running level, dims and names the others, and lets l choose another', async () => {
		const screen = openTestScreen(() => snapshot);
		await screen.press('enter');
		expect(screen.text()).toMatch(
			/TTFT per turn .*4 warm: last 6\.90 s[\s\S]*━━[\s\S]*─ 1 warm[\s\S]*─ others {2}━ 4 warm/,
		);
		expect(screen.text()).toMatch(/│ turn .* 8 .* 16 .*\n│ context .* 10K .* 21K /);
		await screen.press('l');
		expect(screen.text()).toMatch(/TTFT per turn .*1 warm: mean 270 ms[\s\S]*━ 1 warm/);
	});

	test('draws a value on the row that is labelled with it, and a missing turn as a gap', async () => {
		const ttfts = [2, 2, 2, null, 4, 4, 4];
		const run = buildLoopRun([[{turns: 7, change: turn => ({ttft_s: ttfts[turn - 1]})}]]);
		const text = await renderText(createSavedSnapshot(run.result()), {keys: ['enter']});
		const lines = text.split('\n');
		const rows = lines.filter(line => line.includes('━━') && line.startsWith('│'));
		const maxAxisValue = Number(text.match(/([\d.]+) s┤/)[1]);
		const topRow = lines.findIndex(line => line.includes(' s┤'));
		const zeroRow = lines.findIndex(line => / 0(\.0)? s┤/.test(line));
		const values = rows.map(row => (maxAxisValue * (zeroRow - lines.indexOf(row))) / (zeroRow - topRow));
		expect(values).toEqual([expect.closeTo(4, 0), expect.closeTo(2, 0)]);
		expect(rows[0].indexOf('━') - rows[1].lastIndexOf('━')).toBeGreaterThan(15);
	});

	test('animates while no request finishes', async () => {
		const screen = openTestScreen(() => snapshot);
		const firstFrame = screen.text();
		await screen.refresh();
		expect(screen.text()).not.toBe(firstFrame);
	});

	test('counts 1,024 agents by state', async () => {
		expect(await renderText(createRunningSnapshot({agents: 1024, turns: 4}), wideSize)).toMatch(
			/○ 512 wait {2}◐ 256 prefill {2}● 256 decode/,
		);
	});

	test('gives each GPU a line if there is enough space, and sums them otherwise', async () => {
		const snapshot = createRunningSnapshot({gpus: 8});
		expect((await renderText(snapshot, {columns: 200, rows: 60})).match(/GPU \d .*29\.1\/31\.4 GiB/g)).toHaveLength(8);
		expect(await renderText(snapshot)).toMatch(/232\.8\/251\.2 GiB[\s\S]*8 GPUs +97%.*3,296 W/);
	});

	test('does not show a stale sample as current', async () => {
		const text = await renderText(createRunningSnapshot({silent_s: 100}));
		expect(text).toMatch(/no response since 3:43[\s\S]*no sample since 3:43/);
		expect(text).not.toContain('412 W');
	});

	test('becomes a list on a small terminal', async () => {
		expect(await renderText(createRunningSnapshot(), {columns: 40, rows: 10})).toMatch(
			/TTFT +4 warm: last 6\.90 s\n Decode +4 warm: 24\.0 tok\/s/,
		);
	});

	test('keeps apart two levels of the same name', async () => {
		expect(await renderText(createSavedSnapshot(buildLoopRun([[{}, {}]]).result()))).toMatch(/^ ✔ 1 warm .*✔ 1 warm /m);
	});

	test('says how long is left, but not in a capacity search', async () => {
		const addTimeEstimate = ({result, live}) => ({result, live: {...live, remaining_s: 5}});
		expect(await renderText(addTimeEstimate(createRunningSnapshot()))).toContain('3:45 · ~0:05 left');
		expect(
			await renderText(addTimeEstimate(buildCapacityRun([createProbe(1), createProbe(2)], null).live())),
		).not.toContain('left');
	});
});

describe('an empty panel says why', () => {
	test('before the server answers', async () => {
		expect((await renderText(createConnectingSnapshot())).match(/Connecting…/g)).toHaveLength(4);
	});

	test('while the server is unreachable, in one panel', async () => {
		const waitingSnapshot = createConnectingSnapshot('waiting for the server');
		waitingSnapshot.live.isAwaitingServer = true;
		expect((await renderText(waitingSnapshot)).match(/Waiting for the server/g)).toHaveLength(1);
	});

	test('when every request failed', async () => {
		const text = await renderText(
			createSavedSnapshot(buildLoopRun([[{change: () => createFailure('HTTP 500')}]]).result()),
		);
		expect(text.match(/│ +No request succeeded: HTTP 500/g)).toHaveLength(3);
		expect(text).toContain('✘ 1 warm, 16 failed');
	});

	test('when the server lacks a metric', async () => {
		expect(await renderText(getSavedSnapshot('watch'), wideSize)).toContain(
			"The server's metrics have no decode time.",
		);
		expect(await renderText(getSavedSnapshot('kv-transfer'), wideSize)).toContain('needs --set kv_bytes_per_token');
	});

	test('an unreadable GPU is reported at first, and later only in the summary', async () => {
		const {result, live} = createRunningSnapshot({gpus: 0});
		expect(await renderText({result, live: {...live, elapsed_s: 3}})).toMatch(/GPU +the server is remote/);
		expect(await renderText({result, live})).not.toMatch(/\bGPU\b|the server is remote/);
		expect(await renderText({result, live}, {keys: ['t'], rows: 36})).toContain('No GPU samples: the server is remote');
	});
});

describe('other steps', () => {
	test.each([
		['toolcalls', /1 passed[\s\S]*✔ single_call[\s\S]*✘ parallel_calls .*The call came as text/],
		[
			'capacity',
			/\n ✔ The server holds 2 agents at 20\.8K tokens of context[\s\S]*is the\s+limit[\s\S]*hits against agents.*TTFT against agents[\s\S]*8\.2K tokens +5 +derived/,
		],
		['matrix', /failed[\s\S]*case-2 .* 7 [\s\S]*p95 TTFT against throughput/],
		[
			'needle',
			/✘ 1 of \d needle tests failed: the model finds all codes up to 65\.5K tokens,\s+and\s+misses a code at 131K[\s\S]*10% +50% +90%.*\n.*65\.5K +PASS +✔ +✔ +✔.*\n.*131K +✘ FAIL +✔ +✘ +✔.*\n.*262K +⚠ INCONCLUSIVE +\? +\? +\?/,
		],
		['sweep', /1\.79×[\s\S]*×1 +×2 +×4 +×8.*\n.*2\.00 ?░[\s\S]*229 ?█/],
		['kv-transfer', /unproven[\s\S]*Time against size/],
		['watch', /Mean TTFT[\s\S]*Cache hits .*77%/],
	])('%s has its own panels at 80x24', async (kind, pattern) => {
		expect(await renderText(getSavedSnapshot(kind))).toMatch(pattern);
	});

	test('a step that fails its own test is marked, though every request succeeded', async () => {
		expect(await renderText(getSavedSnapshot('needle'))).toContain('✘ needle 3/3');
	});

	test('a running search shows its partial result, and a stopped one shows that it has no count', async () => {
		const run = buildCapacityRun([createProbe(1), createProbe(4), createProbe(2)], null);
		expect(await renderText(run.live())).toMatch(
			/\n Counting the agents that fit at 20\.8K tokens: so far 1 held, 4 did not\./,
		);
		expect(await renderText(createSavedSnapshot(run.result()))).toContain(
			'⚠ The search ended without a count of agents.',
		);
	});

	test('a long table keeps the running case visible', async () => {
		const text = await renderText(buildMatrixRun(22 + 15).live());
		expect(text).toMatch(/│ case-15 /);
		expect(text).not.toMatch(/│ case-(1|22) /);
	});

	test('a kind without a section gets the table of its levels', async () => {
		const run = createRunBuilder('novel');
		run.plan([]);
		run.begin({name: 'first try', role: 'load', concurrency: 1, requests: 3});
		run.send([{ttft_s: 0.27, e2e_s: 1}, createFailure('HTTP 500'), createFailure('HTTP 500')]);
		run.end();
		expect(await renderText(createSavedSnapshot(run.result()))).toMatch(/⚠ first try +1\/3 +✘ 2 +270 ms/);
	});

	test('at 80x24 every tool check stays visible, however long the responses', async () => {
		const checks = toolCheckNames.map(name => createToolCheck(name, false, 'a long answer '.repeat(12)));
		const result = buildToolcallsRun(checks).result();
		const toolcalls = [{...result.toolcalls[0], total: 2 * checks.length}];
		const text = await renderText(createSavedSnapshot({...result, toolcalls}));
		for (const name of toolCheckNames) expect(text).toContain(`✘ ${name}`);
		expect(text).toContain(`0 passed, ${checks.length} of ${2 * checks.length} unfinished`);
	});
});

describe('a saved result', () => {
	test('of a check leads with whether it passed, ahead of the findings', async () => {
		const {result} = getSavedSnapshot('loop');
		const renderResult = (shownResult, keys) => renderText(createSavedSnapshot(shownResult), {keys});
		const failedCheck = evaluateCheck(result, {requirements: {window: 1e6}});
		expect(await renderResult(failedCheck)).toMatch(/^ ✘ FAIL: The context length [\s\S]*4 agents/m);
		expect(await renderResult(evaluateCheck(result))).toMatch(/^ ⚠ PASS: 4 agents are too many/m);
		expect(await renderResult(failedCheck, ['t'])).toMatch(/╭ Summary .*\n│ ✘ FAIL: The context length /);
		expect(await renderResult(result)).not.toMatch(/PASS|FAIL/);
	});

	test('marks a level that lost its hits as its table does', async () => {
		expect(await renderText(getSavedSnapshot('loop'), wideSize)).toMatch(/│ ⚠ 4 warm [\s\S]*^ ✔ 1 warm .*⚠ 4 warm /m);
	});

	test('names no count of agents that the loop has refuted', async () => {
		const {result} = getSavedSnapshot('loop');
		const renderWithRefutedAgents = refuted_agents =>
			renderText(createSavedSnapshot({...result, capacity: {...result.capacity, refuted_agents}}));
		expect(await renderWithRefutedAgents(null)).toMatch(/Concurrency .*2 (agents )?fit at 20\.8K/);
		expect(await renderWithRefutedAgents(2)).not.toMatch(/Concurrency .*fit/);
	});

	test('of a run that has not ended says so', async () => {
		expect(await renderText(createSavedSnapshot({...getSavedSnapshot('loop').result, status: 'running'}))).toMatch(
			/^ turnscope .* running/,
		);
	});
});

describe('keys', () => {
	test('arrows browse the configurations of a file', async () => {
		const result = buildLoopRun([[{}], [{}]]).result();
		const file = createSavedSnapshot({
			...result,
			loops: result.loops.map((loop, index) => ({...loop, label: ['fp8', 'bf16'][index]})),
		});
		expect(await renderText(file)).toMatch(/1\/2[\s\S]* fp8\n/);
		expect(await renderText(file, {keys: ['right']})).toMatch(/2\/2[\s\S]* bf16\n/);
		expect(await renderText(file, {keys: ['right', 'right']})).toBe(await renderText(file));
	});

	test('a long table scrolls to its end and no further', async () => {
		const matrix = getSavedSnapshot('matrix');
		const scrollToEndKeys = Array(5).fill('pagedown');
		expect(await renderText(matrix)).not.toContain('│ case-22');
		expect(await renderText(matrix, {keys: scrollToEndKeys})).toContain('│ case-22');
		expect(await renderText(matrix, {keys: [...scrollToEndKeys, 'pageup', 'pageup']})).toBe(await renderText(matrix));
	});

	test('tab picks a panel, enter fills the screen with it, and esc goes back', async () => {
		const snapshot = createRunningSnapshot();
		expect(await renderText(snapshot, {keys: ['tab', 'tab']})).toContain('┏ Decode per stream');
		const zoomedText = await renderText(snapshot, {keys: ['tab', 'tab', 'enter']});
		expect(zoomedText).toContain('Decode per stream');
		expect(zoomedText).not.toContain('TTFT per turn');
		expect(await renderText(snapshot, {keys: ['tab', 'enter', 'escape']})).toBe(await renderText(snapshot));
	});

	test('t shows the tables and ? the help', async () => {
		expect(await renderText(createRunningSnapshot(), {keys: ['t'], rows: 30})).toMatch(/Agent loop[\s\S]*TTFT mean/);
		expect(await renderText(createRunningSnapshot(), {keys: ['?']})).toContain('Freeze the view');
	});

	test('the help lists only the keys and terms of the current screen', async () => {
		const renderHelp = snapshot => renderText(snapshot, {keys: ['?'], ...wideSize});
		const [liveHelp, savedHelp, watchHelp] = [
			await renderHelp(createRunningSnapshot()),
			await renderHelp(getSavedSnapshot('loop')),
			await renderHelp(getSavedSnapshot('watch')),
		];
		expect(liveHelp).toMatch(/Stop, save[\s\S]*Skip the rest[\s\S]*warm, cold/);
		expect(savedHelp).toContain('warm, cold');
		expect(savedHelp).not.toContain('enter zoom');
		expect(savedHelp).not.toMatch(/Stop, save|Freeze|Skip the rest|less or more time/);
		expect(watchHelp).toContain('less or more time');
		expect(watchHelp).not.toContain('warm, cold');
	});

	test('f freezes the view and takes no snapshots until it is pressed again', async () => {
		const takeSnapshot = vi.fn(() => createConnectingSnapshot());
		const screen = openTestScreen(takeSnapshot);
		await screen.press('f');
		const frozenText = screen.text();
		takeSnapshot.mockClear().mockImplementation(() => createRunningSnapshot());
		await screen.refresh();
		expect(frozenText).toContain('FROZEN');
		expect(screen.text()).toBe(frozenText);
		expect(takeSnapshot).not.toHaveBeenCalled();
		await screen.press('f');
		expect(screen.text()).toContain('▶ 4 warm');
	});

	test('that arrive together each count', async () => {
		const controls = {onSkip: vi.fn(), onInterrupt: vi.fn()};
		const screen = openTestScreen(() => getSavedSnapshot('matrix'), {controls});
		await screen.press('jjjs\u0003');
		expect(screen.text()).toContain('↑ 3 more');
		expect(controls.onSkip).toHaveBeenCalledOnce();
		expect(controls.onInterrupt).toHaveBeenCalledOnce();
	});
});

test('a render error is shown, leaves q working, and is recovered from', async () => {
	vi.useFakeTimers({toFake: ['setTimeout', 'clearTimeout']});
	onTestFinished(() => vi.useRealTimers());
	const controls = {onQuit: vi.fn()};
	const takeSnapshot = vi.fn(() => createConnectingSnapshot());
	const screen = openTestScreen(takeSnapshot, {controls});
	takeSnapshot.mockImplementation(() => {
		throw new Error('no such level');
	});
	await screen.refresh();
	expect(screen.text()).toContain('could not be drawn (no such level)');
	await screen.press('q');
	expect(controls.onQuit).toHaveBeenCalledOnce();
	takeSnapshot.mockImplementation(() => createRunningSnapshot());
	vi.runOnlyPendingTimers();
	await screen.refresh();
	expect(screen.text()).toContain('▶ 4 warm');
});

describe('any frame', () => {
	const unsafeText = '\u001B[2J\u001B]0;title\u0007\u202E模型\r\nname';
	const simulated = true;
	const createSnapshotWithModel = (sizes, model) => {
		const {result, live} = createRunningSnapshot({...sizes, simulated, server: {model}});
		return {live, result: {...result, findings: [{severity: 'error', message: model.repeat(9), advice: model}]}};
	};
	const snapshots = fc.constantFrom(
		createConnectingSnapshot(),
		...Object.values(runBuilders).flatMap(createRun => [
			createRun({simulated}).live(),
			createSavedSnapshot(createRun({simulated}).result()),
		]),
		createSnapshotWithModel({agents: 1, turns: 1000, gpus: 0}, 'm'),
		createSnapshotWithModel({agents: 3, turns: 188, gpus: 8}, unsafeText),
		createSnapshotWithModel({agents: 9, turns: 16, gpus: 1}, 'long/'.repeat(60)),
		createSnapshotWithModel({agents: 70, turns: 2, gpus: 8}, 'm'),
		createSnapshotWithModel({agents: 1024, turns: 2, gpus: 1}, unsafeText),
	);
	const keys = fc.array(fc.constantFrom('tab', 'enter', 'right', 'down', 't', '?', 'f', 'l'), {maxLength: 2});

	test('fits its terminal, is marked as simulated, and contains only text and colours', async () => {
		const sizes = fc.record({columns: fc.integer({min: 30, max: 210}), rows: fc.integer({min: 6, max: 62}), keys});
		const property = fc.property(fc.noShrink(snapshots), sizes, async (snapshot, size) => {
			// biome-ignore lint/suspicious/noControlCharactersInRegex: colour codes are the only ones allowed
			const text = (await renderFrame(snapshot, size)).replace(/\u001B\[[\d;]+m/g, '');
			const lines = text.split('\n');
			expect(lines).toHaveLength(size.rows);
			expect(lines.at(-1)).toMatch(/^ q /);
			expect(lines.join('')).not.toMatch(/\p{Cc}|\p{Bidi_Control}|NaN|undefined|null|Infinity/u);
			expect(text.includes('SIMULATED')).toBe(snapshot.result.simulated);
			for (const line of lines) {
				if (/^[╭│╰┏┃┗]/.test(line))
					expect([stringWidth(line), line.at(-1)]).toEqual([size.columns, expect.stringMatching(/[╮│╯┓┃┛]/)]);
				else expect(stringWidth(line), line).toBeLessThan(size.columns);
			}
		});
		await fc.assert(property, {seed: 1, numRuns: 50});
	});

	test('is drawn at any size, however small', async () => {
		const sizes = fc.record({columns: fc.integer({min: 1, max: 30}), rows: fc.integer({min: 1, max: 24}), keys});
		const property = fc.property(fc.noShrink(snapshots), sizes, async (snapshot, size) => {
			const text = await renderText(snapshot, size);
			expect(text.split('\n')).toHaveLength(size.rows);
			expect(text.replace(/\s/g, '')).not.toContain('Thescreencould');
		});
		await fc.assert(property, {
			seed: 1,
			numRuns: 70,
			examples: [[createRunningSnapshot(), {columns: 12, rows: 24, keys: ['?']}]],
		});
	});
});
