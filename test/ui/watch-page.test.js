import {expect, onTestFinished, test} from 'vitest';
import {createWatchFixture} from '../helpers/watched-server.js';
import {openScreen, renderText} from './screen.jsx';

const timePattern = String.raw`\d\d:\d\d:\d\d`;

function createWatchWithEvents() {
	const server = createWatchFixture({step_s: 8}).serve(80).serve(40, {waiting: 6, ttft_s: 4}).serve(120);
	return server.simulateOutage(40).restart().serve(80).swap('second').serve(40);
}

test('80x24 shows the events with their times, under the summary and the three periods', async () => {
	const text = await renderText(createWatchWithEvents().snapshot());
	expect(text.split('\n')[1]).toMatch(new RegExp(`⚠ Restart from ${timePattern} to ${timePattern}: `));
	expect(text).toMatch(
		/TTFT p50 +TTFT p95 +queue +prefill +decode.* hits\n +now +100% +250–500 ms .*\n +5 min .*\n +since swap /,
	);
	expect(text).toMatch(
		new RegExp(
			`${timePattern} +Swap .*\n.*${timePattern} +${timePattern} .*Restart .*\n.*${timePattern} +${timePattern} .*Overload`,
		),
	);
});

test('keys zoom the time range and switch charts, and opening the help preserves that', async () => {
	const snapshot = createWatchWithEvents().snapshot();
	const screen = openScreen(() => snapshot);
	onTestFinished(screen.close);
	expect(screen.text()).toMatch(/Mean TTFT[\s\S]*all 6 min 40 s/);
	await screen.press('+', 'c', '?', 'escape');
	expect(screen.text()).toMatch(/Decode per stream[\s\S]*last 5 min/);
	await screen.press('-');
	expect(screen.text()).toContain('all 6 min 40 s');
});

test('a small terminal reports an overload once', async () => {
	const snapshot = createWatchFixture({step_s: 8}).serve(80).serve(40, {waiting: 6, ttft_s: 4}).snapshot();
	const text = await renderText(snapshot, {columns: 70, rows: 60});
	const banner = text.slice(0, text.indexOf(' TTFT  '));
	expect(banner).toContain('Overload since');
	expect(banner.match(/requests waited/g)).toHaveLength(1);
});
