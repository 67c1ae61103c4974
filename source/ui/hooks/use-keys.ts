import {type Key, useInput, useStdin} from 'ink';

/** Callbacks through which key presses control the run. */
export type RunControls = {
	onQuit(): void;
	onInterrupt(): void;
	onSkip?(): void;
	/** True if the run belongs to another process and continues after the user quits. */
	isReadOnly?: boolean;
};

const specialKeys = {
	upArrow: 'up',
	downArrow: 'down',
	leftArrow: 'left',
	rightArrow: 'right',
	pageUp: 'pageup',
	pageDown: 'pagedown',
	escape: 'escape',
	return: 'enter',
} satisfies Partial<Record<keyof Key, string>>;

const controlCharacters: Record<string, string> = {'\u0003': 'ctrl-c', '\t': 'tab', '\r': 'enter', '\n': 'enter'};

/**
 * Ink delivers characters that arrive together, as over a slow connection, as one `input` string. Each character is a
 * separate key press.
 */
function parseKeyNames(input: string, key: Key): string[] {
	if (key.tab) return [key.shift ? 'shift-tab' : 'tab'];
	const specialKey = Object.entries(specialKeys).find(([flag]) => key[flag as keyof Key]);
	if (specialKey) return [specialKey[1]];
	if (key.ctrl) return [`ctrl-${input}`];
	return [...input].map(character => controlCharacters[character] ?? character.toLowerCase());
}

/** Calls `onKey` with the name of each pressed key. Inactive if stdin does not support raw mode. */
export function useKeys(onKey: (name: string) => void): void {
	const {isRawModeSupported} = useStdin();
	useInput(
		(input, key) => {
			for (const name of parseKeyNames(input, key)) onKey(name);
		},
		{isActive: Boolean(isRawModeSupported)},
	);
}

export function useRunKeys({onQuit, onInterrupt, onSkip}: RunControls): void {
	useKeys(key => {
		if (key === 'q') onQuit();
		if (key === 'ctrl-c') onInterrupt();
		if (key === 's') onSkip?.();
	});
}
