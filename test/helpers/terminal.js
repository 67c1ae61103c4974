import {spawn} from '@lydell/node-pty';
import xterm from '@xterm/headless';
import {createChildEnvironment} from './environment.js';

/**
 * Runs a program in a pseudo-terminal attached to a terminal emulator that renders its output. The program does not
 * inherit the developer's API key, proxy or URL environment variables.
 */
export function spawnInTerminal(file, args, {columns = 80, rows = 24, cwd, env = {}} = {}) {
	const screen = new xterm.Terminal({cols: columns, rows, allowProposedApi: true});
	const child = spawn(file, args, {
		cols: columns,
		rows,
		cwd,
		name: env.TERM ?? 'xterm-256color',
		env: {...createChildEnvironment(cwd), ...env},
	});
	const listeners = new Set();
	let rawOutput = '';
	let hasExited = false;
	const notifyListeners = () => {
		for (const listener of listeners) listener();
	};
	child.onData(data => {
		rawOutput += data;
		screen.write(data, notifyListeners);
	});
	const done = new Promise(resolve => {
		child.onExit(({exitCode}) =>
			screen.write('', () => {
				hasExited = true;
				notifyListeners();
				resolve(exitCode);
			}),
		);
	});
	const getScreenText = () => {
		const {active} = screen.buffer;
		return Array.from({length: active.length}, (_, row) => active.getLine(row).translateToString(true)).join('\n');
	};

	return {
		child,
		screen,
		/** Resolves to the exit status. */
		done,
		/** Returns the screen text and, outside the alternate screen, the scrollback. */
		text: getScreenText,
		/** Returns the program's raw output. */
		written: () => rawOutput,
		resize(newColumns, newRows) {
			screen.resize(newColumns, newRows);
			child.resize(newColumns, newRows);
		},
		/** Resolves to the screen text once a complete frame matches `pattern`; rejects if the program exits first. */
		waitFor: pattern =>
			new Promise((resolve, reject) => {
				const checkScreen = () => {
					const isMatch = !screen.modes.synchronizedOutputMode && pattern.test(getScreenText());
					if (isMatch) resolve(getScreenText());
					else if (hasExited)
						reject(new Error(`The program exited before the screen matched ${pattern}:\n${getScreenText()}`));
					if (isMatch || hasExited) listeners.delete(checkScreen);
				};
				listeners.add(checkScreen);
				checkScreen();
			}),
	};
}
