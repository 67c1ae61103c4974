import {setImmediate, setTimeout} from 'node:timers/promises';
import {stripVTControlCharacters} from 'node:util';
import {Box} from 'ink';
import {render} from 'ink-testing-library';
import {App} from '../../source/ui/app.tsx';
import {createSnapshotStore} from '../../source/ui/hooks/use-snapshot.ts';

const keySequences = {
	tab: '\t',
	enter: '\r',
	escape: '\u001B',
	down: '\u001B[B',
	right: '\u001B[C',
	pageup: '\u001B[5~',
	pagedown: '\u001B[6~',
};

/** Ink delays a lone Esc by 20 ms, in case it starts an escape sequence. A longer timer always fires after Ink's. */
const escapeDelay_ms = 21;

/** Waits for React, which renders in a later iteration of the event loop. */
async function waitForRender() {
	for (let turn = 0; turn < 3; turn++) await setImmediate();
}

/**
 * Renders the app on a fake terminal of `columns` by `rows` that accepts key presses. It takes a new snapshot only on
 * `refresh`.
 */
export function openScreen(takeSnapshot, {columns = 80, rows = 24, controls, hidden = false} = {}) {
	const store = createSnapshotStore(takeSnapshot);
	const app = render(null);
	Object.defineProperty(app.stdout, 'columns', {value: columns});
	const ignoreEvent = () => {};
	const allControls = {onQuit: ignoreEvent, onInterrupt: ignoreEvent, onSkip: ignoreEvent, ...controls};
	const screen = <App store={store} controls={allControls} columns={columns} rows={rows} />;
	const setDisplay = value => app.rerender(<Box display={value}>{screen}</Box>);
	setDisplay(hidden ? 'none' : 'flex');
	return {
		show: () => setDisplay('flex'),
		frame: app.lastFrame,
		text: () => stripVTControlCharacters(app.lastFrame()),
		async press(...keys) {
			for (const key of keys) {
				app.stdin.write(keySequences[key] ?? key);
				if (key === 'escape') await setTimeout(escapeDelay_ms);
				await waitForRender();
			}
		},
		refresh() {
			store.refresh();
			return waitForRender();
		},
		close() {
			// Ink draws once more as it unmounts.
			app.rerender(null);
			app.unmount();
			app.cleanup();
		},
	};
}

/** Returns the frame after pressing `keys`. Rendering is the expensive part, so intermediate frames are hidden. */
export async function renderFrame(snapshot, {keys = [], ...size} = {}) {
	const screen = openScreen(() => snapshot, {...size, hidden: true});
	await screen.press(...keys);
	screen.show();
	const frame = screen.frame();
	screen.close();
	return frame;
}

/** Like `renderFrame`, with ANSI escape sequences removed. */
export const renderText = async (...args) => stripVTControlCharacters(await renderFrame(...args));

export const createSavedSnapshot = result => ({result, live: null});
