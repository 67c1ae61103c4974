import {writeFileSync} from 'node:fs';
import {homedir} from 'node:os';
import {join} from 'node:path';
import {describe, expect, test} from 'vitest';
import {agentsById} from '../../source/agents/all-agents.ts';
import {prepareLaunch} from '../../source/agents/launch.ts';
import {findForbiddenCharacter} from '../../source/base/files/write.ts';
import {isLegacyConsole, replaceUnsupportedGlyphs} from '../../source/cli/console-glyphs.ts';
import {expandWindowsArguments} from '../../source/cli/windows-arguments.ts';
import {getDesktopAppAdvice} from '../../source/engines/ollama.ts';
import {getDisplayWidth} from '../../source/render/terminal/lines.ts';
import {isSignalDeliveredDirectly} from '../../source/tap/agent-process.ts';
import {createTempDirectory} from '../helpers/cli.js';

describe("an agent's settings", () => {
	const endpoint = {url: 'http://localhost:8000', model: "it's ’; $(x)"};

	test.each([
		['darwin', `export ANTHROPIC_MODEL='it'\\''s ’; $(x)'`],
		['win32', "$env:ANTHROPIC_MODEL='it''s ’’; $(x)'"],
	])('on %s quote the model name', (platform, line) => {
		expect(agentsById['claude-code'].buildSettings(endpoint, platform).text.split('\n')).toContain(line);
	});

	test("use the platform's path syntax for their file", () => {
		expect(agentsById.codex.buildSettings(endpoint, 'linux').file).toBe('~/.codex/config.toml');
		expect(agentsById.codex.buildSettings(endpoint, 'win32').file).toBe('$HOME\\.codex\\config.toml');
	});

	test('are read from USERPROFILE on Windows, regardless of HOME', () => {
		const HOME = createTempDirectory();
		const USERPROFILE = createTempDirectory();
		writeFileSync(join(USERPROFILE, '.env'), 'OPENAI_BASE_URL=http://localhost:8000/v1\r\n');
		const options = {url: 'http://127.0.0.1:1', serverUrl: endpoint.url, model: 'm', cwd: HOME};
		const launches = ['win32', 'linux'].map(platform =>
			prepareLaunch(['C:\\npm\\Qwen.CMD'], {...options, env: {HOME, USERPROFILE}, platform}),
		);
		for (const {cleanUp} of launches) cleanUp();
		expect(launches.map(launch => launch.isConfigured)).toEqual([true, false]);
	});
});

test("Ollama's fixes mention its desktop app on platforms that have one", () => {
	expect(getDesktopAppAdvice('darwin').growSlots).toContain('launchctl setenv OLLAMA_NUM_PARALLEL');
	expect(getDesktopAppAdvice('win32').growPool).toContain('setx OLLAMA_NUM_PARALLEL');
	expect(getDesktopAppAdvice('win32').growWindow).toContain("app's Settings");
	expect(getDesktopAppAdvice('linux')).toEqual({});
});

test('on Windows, wildcards and ~ are expanded, but not in the arguments of an agent', () => {
	const directory = createTempDirectory();
	for (const name of ['b[1].json', 'A.JSON', 'a.json.journal']) writeFileSync(join(directory, name), '');
	const globPattern = `${directory}/*.json`;
	const unchangedArguments = [`${directory}/*.csv`, 'http://host/v1?x=1', '~x', '--', globPattern, '~'];
	const args = [globPattern, `${directory}/b[?].json`, '~\\r.json', ...unchangedArguments];
	const files = ['A.JSON', 'b[1].json', 'b[1].json'].map(name => `${directory}/${name}`);
	expect(expandWindowsArguments(args, 'win32')).toEqual([...files, `${homedir()}\\r.json`, ...unchangedArguments]);
	expect(expandWindowsArguments(args, 'linux')).toEqual(args);
});

// Arguments as PowerShell 7.6 passes them to an npm-installed command.
test.each([
	['run|--agents|1 2 4|--mode|warm cold|--set|sizes=2K 8K', 'run|--agents|1,2,4|--mode|warm,cold|--set|sizes=2K,8K'],
	['run|--label|a b|--set|name=my run|--set|size=32 k', 'run|--label|a b|--set|name=my run|--set|size=32 k'],
	['tap|--url|box|--plain|claude|--as|a b|--|x', 'tap|--url|box|--plain|--|claude|--as|a b|--|x'],
	['tap|--url=box|C:\\bin\\pi.cmd', 'tap|--url=box|--|C:\\bin\\pi.cmd'],
	['tap|--|claude', 'tap|--|claude'],
	['tap|localhost:8000', 'tap|localhost:8000'],
])('on Windows, %s is read as %s', (input, expected) => {
	expect(expandWindowsArguments(input.split('|'), 'win32')).toEqual(expected.split('|'));
});

test.each([
	['C:\\runs\\a.json', null],
	['\\\\?\\C:\\runs\\a.json', null],
	['\\\\box\\share\\a.json', null],
	['C:\\runs\\qwen3:8b.json', ':'],
	['why?.json', '?'],
])('the name %s has the character %s that Windows forbids', (path, character) => {
	expect(findForbiddenCharacter(path, 'win32')).toBe(character);
	expect(findForbiddenCharacter(path, 'linux')).toBeNull();
});

test('no signal is sent to an agent on Windows, where that would kill it', () => {
	expect(isSignalDeliveredDirectly('SIGHUP', false, 'win32')).toBe(true);
	expect(isSignalDeliveredDirectly('SIGHUP', false, 'darwin')).toBe(false);
});

test('only the legacy Windows console gets fallback glyphs, of the same width', () => {
	expect(isLegacyConsole({}, 'win32')).toBe(true);
	expect(isLegacyConsole({WT_SESSION: 'a'}, 'win32')).toBe(false);
	expect(isLegacyConsole({}, 'darwin')).toBe(false);
	const line = '╭─ ✔ 3 ✘ 1 ⚠ ▁▄▇ é ◒';
	expect(replaceUnsupportedGlyphs(line)).toBe('┌─ √ 3 × 1 ! _▄█ é \\');
	expect(getDisplayWidth(replaceUnsupportedGlyphs(line))).toBe(getDisplayWidth(line));
});
