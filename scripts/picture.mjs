import {existsSync, mkdtempSync, rmSync, writeFileSync} from 'node:fs';
import {tmpdir} from 'node:os';
import {setTimeout as sleep} from 'node:timers/promises';
import {fileURLToPath} from 'node:url';
import {parseArgs} from 'node:util';
import {spawnInTerminal} from '../test/helpers/terminal.js';
import {toSvgElements} from './picture/elements.mjs';
import {renderSvg} from './picture/svg.mjs';

const usage = `Runs turnscope in a pseudo-terminal and writes one frame, or the whole run, as SVG.

node scripts/picture.mjs --out FILE [options] -- COMMAND...

  --size COLUMNSxROWS   120x40 by default
  --when PATTERN        Wait until the screen matches this regular expression
  --keys TEXT           Then press these keys; \\t, \\r and \\u001b[C work
  --after SECONDS       Then wait this long (0.5)
  --moving SECONDS      Film the dashboard from then until the run ends, and play it in this time
  --light               A light background
  --no-colour           As with NO_COLOR`;

const {values: options, positionals: command} = parseArgs({
	allowPositionals: true,
	options: {
		out: {type: 'string'},
		size: {type: 'string', default: '120x40'},
		when: {type: 'string', default: '\\S'},
		keys: {type: 'string', default: ''},
		after: {type: 'string', default: '0.5'},
		moving: {type: 'string'},
		light: {type: 'boolean'},
		'no-colour': {type: 'boolean'},
	},
});
const [columns, rows] = options.size.split('x').map(Number);
const seconds = Number(options.moving ?? 1);
if (!options.out || command.length === 0 || !(columns > 0 && rows > 0 && seconds > 0)) {
	console.error(usage);
	process.exit(2);
}

const theme = options.light ? {back: '#ffffff', text: '#1f2328'} : {back: '#14161b', text: '#e4e6eb'};
const framesPerSecond = 2;
const captureInterval_ms = 250;

const bundlePath = fileURLToPath(new URL('../dist/turnscope.cjs', import.meta.url));
const env = {...process.env, TERM: 'xterm-256color', NO_COLOR: options['no-colour'] ? '1' : ''};

/** Runs turnscope in a pseudo-terminal until `callback` settles. */
async function withTurnscope(args, callback) {
	const terminal = spawnInTerminal(process.execPath, [bundlePath, ...args], {columns, rows, env});
	try {
		return await callback(terminal);
	} finally {
		terminal.child.write('q');
		await terminal.done;
	}
}

async function captureFrame(terminal, pattern = /\S/) {
	await terminal.waitFor(pattern);
	return toSvgElements(terminal.screen, theme);
}

/** Records the dashboard until it closes and returns evenly spaced frames. */
async function recordFrames(terminal) {
	const frames = [];
	for (; terminal.screen.buffer.active.type === 'alternate'; await sleep(captureInterval_ms)) {
		if (!terminal.screen.modes.synchronizedOutputMode) frames.push(toSvgElements(terminal.screen, theme));
	}
	const length = Math.min(frames.length, Math.ceil(seconds * framesPerSecond));
	return Array.from({length}, (_, index) => frames[Math.ceil(((index + 1) * frames.length) / length) - 1]);
}

const tempDirectory = mkdtempSync(`${tmpdir()}/turnscope-picture-`);
const savesResult = ['run', 'check', 'demo', 'watch', 'tap'].includes(command[0]);
const hasOutFlag = command.includes('--out');
const resultPath = hasOutFlag ? command[command.indexOf('--out') + 1] : `${tempDirectory}/result.json`;
try {
	const frames = await withTurnscope(
		savesResult && !hasOutFlag ? command.toSpliced(1, 0, '--out', resultPath) : command,
		async terminal => {
			await terminal.waitFor(new RegExp(options.when));
			terminal.child.write(JSON.parse(`"${options.keys}"`));
			await sleep(Number(options.after) * 1000);
			return options.moving ? recordFrames(terminal) : [await captureFrame(terminal)];
		},
	);
	// The dashboard closes as soon as the run ends, so the last frame of an animation shows the saved result.
	if (options.moving && existsSync(resultPath))
		frames.push(await withTurnscope(['show', resultPath], resultTerminal => captureFrame(resultTerminal, /q quit/)));
	writeFileSync(options.out, renderSvg(frames, {columns, rows, theme, seconds}));
} finally {
	rmSync(tempDirectory, {recursive: true});
}
