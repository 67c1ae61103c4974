import {type Instance, render} from 'ink';
import type {RepeatPosition} from '../render/describe.ts';
import {applyColorMode} from '../render/terminal/style.ts';
import {App} from './app.tsx';
import {scheduleFrames} from './driver/frame-rate.ts';
import {openTerminal} from './driver/terminal.ts';
import type {RunControls} from './hooks/use-keys.ts';
import {createSnapshotStore, type DisplaySnapshot} from './hooks/use-snapshot.ts';

export type DashboardOptions = RunControls & {getSnapshot(): DisplaySnapshot; repeat?: RepeatPosition | undefined};

/**
 * In debug mode Ink writes each complete frame immediately, regardless of the CI variable, and does no repainting
 * itself.
 */
const inkOptions = {debug: true, patchConsole: false, exitOnCtrlC: false, isScreenReaderEnabled: false};

/**
 * Renders `getSnapshot()` on the alternate screen until `close`. A snapshot without `live` is redrawn only on a key
 * press or resize.
 */
export function openDashboard(
	{getSnapshot, repeat, ...controls}: DashboardOptions,
	{color}: {color: boolean},
): {close(): void} {
	const store = createSnapshotStore(getSnapshot);
	const terminal = openTerminal({
		transformFrame: frame => applyColorMode(frame, color),
		onResize: () => inkInstance.rerender(renderApp()),
	});
	const renderApp = () => <App store={store} controls={controls} repeat={repeat} {...terminal.getSize()} />;
	let inkInstance: Instance;
	try {
		inkInstance = render(renderApp(), {stdout: terminal.frameStream, ...inkOptions});
	} catch (error) {
		terminal.close();
		throw error;
	}
	const stopFrames = scheduleFrames(store.refresh, terminal);
	return {
		close() {
			stopFrames();
			inkInstance.unmount();
			terminal.close();
		},
	};
}
