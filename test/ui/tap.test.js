import {describe, expect, test} from 'vitest';
import {getDisplayWidth} from '../../source/render/terminal/lines.ts';
import {createTapRecordBuilder, createThreeAgentTap} from '../helpers/tap-records.js';
import {createSavedSnapshot, openScreen, renderFrame, renderText} from './screen.jsx';

const wideSize = {columns: 160, rows: 50};

test.each([{}, wideSize, {columns: 50, rows: 14}])(
	'before any request, the tap shows its address at %o',
	async size => {
		const text = await renderText(createTapRecordBuilder().snapshot(), size);
		expect(text).toContain('http://127.0.0.1:8001/v1');
		expect(text).toContain('ANTHROPIC_BASE_URL=http://127.0.0.1:8001');
	},
);

test.each([{}, wideSize])('the four panels, the conversations and the misses are on one screen at %o', async size => {
	const text = await renderText(createThreeAgentTap().snapshot([{agent: 'pi', sent_s: 17, isResponding: true}]), size);
	expect(text).toMatch(/TTFT per turn[\s\S]*Decode[\s\S]*Cache hits[\s\S]*Concurrency/);
	for (const expectedText of ['mean 60.0 tok/s', '1 in flight', 'of 9 turns were recomputed'])
		expect(text).toContain(expectedText);
	expect(text).toMatch(/1 +pi .* 12K +82%/);
	expect(text).toMatch(
		/▶ .*3 OpenCode .*system text changed +system\[0\] .*4\.00 s.*\n.*2 Codex .*template rewrote it .*20\.0 s/,
	);
});

test('a server that reports no hits leaves only that panel empty', async () => {
	const text = await renderText(createTapRecordBuilder().request({cached_tokens: null}).snapshot(), wideSize);
	expect(text).toContain('No response has reported cached tokens.');
	expect(text).toMatch(/mean 250 ms.*mean 60\.0 tok\/s/);
	expect(text).not.toContain('No turn has missed');
});

test('where requests fail, even a small screen gives the reason', async () => {
	const failedRequest = {outcome: 'error', error: 'HTTP 400', ttft_s: null, cached_tokens: null};
	const text = await renderText(createTapRecordBuilder().request(failedRequest).snapshot());
	expect(text).toMatch(/1 × HTTP 400[\s\S]*No request has succeeded/);
});

describe('Enter', () => {
	test('points at the first character at which the prompts diverge, and gives the fix', async () => {
		const lines = (await renderText(createThreeAgentTap().snapshot(), {keys: ['enter']})).split('\n');
		const markerRow = lines.findIndex(line => line.includes('they diverge here'));
		const column = lines[markerRow].indexOf('▲');
		expect([lines[markerRow - 2][column], lines[markerRow - 1][column]]).toEqual(['1', '2']);
		expect(lines.join('\n')).toMatch(/Fix +Have the client put the date/);
	});

	test('shows only the location in a saved result, and says why', async () => {
		const text = await renderText(createSavedSnapshot(createThreeAgentTap().result()), {keys: ['enter']});
		expect(text).toMatch(/Place +system\[0\].*\n.*No file holds a prompt's text/);
	});

	test('opens the miss that the arrows selected, which stays selected as new misses arrive', async () => {
		const tap = createThreeAgentTap();
		const screen = openScreen(tap.snapshot);
		await screen.press('down', 'down', 'down');
		tap.request({miss: {cause: 'evicted'}});
		await screen.refresh();
		await screen.press('enter');
		expect(screen.text()).toMatch(/Miss 1 of 4[\s\S]*Codex, conversation 2, turn 2[\s\S]*preserve_thinking/);
		screen.close();
	});

	test('zooms a panel that Tab has picked', async () => {
		const text = await renderText(createThreeAgentTap().snapshot(), {keys: ['tab', 'enter']});
		expect(text).toContain('last 9 turns');
		expect(text).not.toContain('Conversations');
	});
});

test('the feed scrolls with the selection, and only the latest conversations are listed', async () => {
	const tap = createTapRecordBuilder();
	for (let conversation = 1; conversation <= 150; conversation++) tap.request({conversation, miss: {cause: 'evicted'}});
	const text = await renderText(tap.snapshot(), {keys: ['pagedown', 'pagedown']});
	expect(text).toMatch(/▶ .*#130 pi/);
	expect(text).toMatch(/latest \d of 150[\s\S]*150 +pi/);
});

test.each([
	[30, 8],
	[72, 22],
	[80, 24],
	[120, 40],
	[160, 50],
])('untrusted text is sanitized, and fits within %i x %i', async (columns, rows) => {
	const unsafeText = '\u001B]0;title\u0007\u001B[2J\r\n漢字漢字漢字漢字漢字漢字漢字漢字';
	const excerpt = {shared: unsafeText, before: unsafeText, after: ''};
	const tap = createTapRecordBuilder({model: unsafeText}).request({outcome: 'error', error: unsafeText});
	tap.request({miss: {cause: 'history_edited', where: unsafeText}, excerpt});
	for (const keys of [[], ['enter'], ['t']]) {
		const frame = await renderFrame(tap.snapshot(), {columns, rows, keys});
		const plainFrame = frame.replaceAll(new RegExp(`${'\u001B'}\\[[\\d;]*m`, 'g'), '');
		expect(plainFrame).not.toMatch(/[^\P{Cc}\n]|could not be drawn/u);
		expect(plainFrame.split('\n')).toHaveLength(rows);
		expect(Math.max(...plainFrame.split('\n').map(getDisplayWidth))).toBeLessThanOrEqual(columns);
	}
});
