import {execFileSync} from 'node:child_process';
import {existsSync, readFileSync} from 'node:fs';
import {dirname} from 'node:path';
import {describe, expect, test} from 'vitest';
import {agentsById, allAgents} from '../../source/agents/all-agents.ts';
import {launch, server, tap} from './launch-setup.js';

/** Returns the files of a user who has saved the printed settings for `url`. */
function buildSettingsFiles(agent, url) {
	const {file, text} = agent.buildSettings({url, model: 'mine'});
	if (!file)
		return {'~/.claude/settings.json': JSON.stringify({env: {ANTHROPIC_BASE_URL: url, ANTHROPIC_MODEL: 'mine'}})};
	return {[file]: text};
}

test.each([
	['~/mine', true],
	['~', true],
	['~mine', false],
])("pi's directory %s expands to the home directory only if ~ is a whole path segment", (directory, isConfigured) => {
	const models = JSON.stringify({providers: {local: {baseUrl: `${server}/v1`, models: [{id: 'mine'}]}}});
	const files = {[`${directory}/models.json`]: models};
	expect(launch(['pi'], {files, env: {PI_CODING_AGENT_DIR: directory}}).isConfigured).toBe(isConfigured);
});

describe.each(allAgents)('$id', agent => {
	test("when configured for the server, it gets the tap's URL and keeps its model", () => {
		const {isConfigured, serializedLaunch} = launch([agent.program], {
			files: buildSettingsFiles(agent, 'http://localhost:9000'),
		});
		expect(isConfigured).toBe(true);
		expect(serializedLaunch).toContain(tap);
		expect(serializedLaunch).not.toContain('served');
	});

	test.each([
		['no settings', {}],
		['settings for another server', buildSettingsFiles(agent, 'http://127.0.0.1:9002')],
		['broken settings', Object.fromEntries(Object.keys(buildSettingsFiles(agent, server)).map(file => [file, '{"[']))],
	])("with %s, it gets the tap's address and the server's model", (_name, files) => {
		const {isConfigured, serializedLaunch, command} = launch([agent.program, 'its-own-argument'], {files});
		expect(isConfigured).toBe(false);
		expect(serializedLaunch).toContain(tap);
		expect(serializedLaunch).toContain('served');
		expect(command.at(-1)).toBe('its-own-argument');
	});
});

test.each([
	[['/usr/local/bin/claude', '-p', 'codex'], 'claude-code'],
	[['C:\\tools\\opencode.cmd'], 'opencode'],
	[['npx', '-y', '@openai/codex@latest', 'exec'], 'codex'],
	[['node', 'node_modules/@mariozechner/pi-coding-agent/dist/cli.js'], 'pi'],
	[['npx', '@earendil-works/pi-coding-agent'], 'pi'],
	[['npx', '@opencode/cli@2'], 'opencode'],
	[['opencode2'], 'opencode'],
	[['timeout', '60', 'qwen'], 'qwen-code'],
	[['env', 'HOME=/home/pi', 'timeout', '-s', 'KILL', '10m', 'claude'], 'claude-code'],
	[['time', '-p', '/usr/bin/claude'], 'claude-code'],
	[['npm', 'exec', '--', 'opencode-ai'], 'opencode'],
	[['ollama', 'run', 'qwen'], undefined],
	[['timeout', '60', 'ollama', 'run', 'qwen'], undefined],
	[['node', 'my-agent.js', '--model', 'qwen'], undefined],
	[['npx', '-y', 'other-agent', 'src/codex'], undefined],
])('%j starts %s', (command, id) => {
	expect(launch(command).agent?.id).toBe(id);
});

test("injected arguments follow the agent's command, not npx's package argument", () => {
	const commandArguments = ['npx', '-p', '@openai/codex', 'codex'];
	expect(launch(commandArguments).command.slice(0, 5)).toEqual([...commandArguments, '-c']);
});

test('an unknown program gets the standard environment variables, and bypasses a proxy to reach the tap', () => {
	const {command, env} = launch(['aider', '--yes'], {env: {HTTP_PROXY: 'http://127.0.0.1:9003', NO_PROXY: 'intranet'}});
	expect(command).toEqual(['aider', '--yes']);
	expect(env).toMatchObject({OPENAI_BASE_URL: `${tap}/v1`, ANTHROPIC_BASE_URL: tap, NO_PROXY: 'intranet,127.0.0.1'});
});

test.each([
	['claude', 'ANTHROPIC_API_KEY'],
	['claude', 'ANTHROPIC_AUTH_TOKEN'],
	['qwen', 'OPENAI_API_KEY'],
])('%s does not inherit a %s meant for another server', (program, variable) => {
	expect(launch([program], {env: {[variable]: 'for-another-server'}}).serializedLaunch).not.toContain(
		'for-another-server',
	);
});

test("Claude Code's own --settings are kept, and the temporary file is removed", () => {
	const {command, writtenPaths, texts, cleanUp} = launch([
		'claude',
		'--settings',
		'{"theme": "dark", "env": {"A": "1"}}',
	]);
	expect(command.at(-1)).toBe(writtenPaths[0]);
	expect(JSON.parse(texts[0])).toMatchObject({theme: 'dark', env: {A: '1', ANTHROPIC_BASE_URL: tap}});
	cleanUp();
	expect(existsSync(dirname(writtenPaths[0]))).toBe(false);
});

test("Codex's URL override follows the user's -c, which would otherwise take precedence in a subcommand", () => {
	const {command} = launch(['codex', 'exec', '-c', 'a=1', 'hello'], {
		files: buildSettingsFiles(agentsById.codex, server),
	});
	expect(command).toEqual([
		'codex',
		'exec',
		'-c',
		'a=1',
		'-c',
		`model_providers.local.base_url = "${tap}/v1"`,
		'hello',
	]);
});

test.each([
	['llama.cpp', `model_providers = {"llama.cpp" = {base_url = "${tap}/v1"}}`],
	['c++', `model_providers.c++.base_url = "${tap}/v1"`],
])('a provider of Codex that is named %s is redirected', (name, line) => {
	const toml = `model_provider = "${name}"\n[model_providers."${name}"]\nbase_url = "${server}/v1"\n`;
	expect(launch(['codex'], {files: {'~/.codex/config.toml': toml}}).command).toEqual(['codex', '-c', line]);
});

test.each([
	['a dotted key', `model_providers.box.base_url = "${server}/v1"`],
	['an inline table', `model_providers = {box = {name = "Box", base_url = '${server}/v1'}}`],
	['an inline table in a table', `[model_providers]\nbox = {base_url = "${server}/v1"}`],
	['a table after a multi-line string', `a = """\n[b]\n"""\n[ model_providers . box ]\n"base_url" = "${server}/v1"`],
	['a table after a 64-bit integer', `a = 9223372036854775807\n[model_providers.box]\nbase_url = "${server}/v1"`],
])("Codex's provider is found as %s", (_, toml) => {
	const {command} = launch(['codex'], {files: {'~/.codex/config.toml': `model_provider = "box"\n${toml}\n`}});
	expect(command).toEqual(['codex', '-c', `model_providers.box.base_url = "${tap}/v1"`]);
});

test.each([
	[`model_providers.box.base_url=${server}/v1`],
	[`model_providers.box={name="Box", base_url="${server}/v1"}`],
])("Codex's provider is found in -c %s", override => {
	expect(launch(['codex', '-c', 'model_provider=box', '-c', override]).isConfigured).toBe(true);
});

test('a base URL inside a multi-line value of .env is not a setting', () => {
	const files = {'~/.env': `NOTE="first\nOPENAI_BASE_URL=${server}/v1\nlast"\n`};
	expect(launch(['qwen'], {files}).isConfigured).toBe(false);
});

describe("OpenCode's background service", () => {
	const createProgram = version => ({
		'~/opencode': `#!/bin/sh\nif [ "$1" = --version ]; then echo "${version}"; else echo --standalone; fi\n`,
	});

	test.each([
		['1.19.6', ['run', 'hello'], ['run', 'hello']],
		['opencode v2.2.5', [], ['--standalone']],
		['opencode v2.2.5', ['run', '--', '--server'], ['run', '--standalone', '--', '--server']],
		['opencode v2.2.5', ['--standalone'], ['--standalone']],
		['opencode v2.2.5', ['serve'], ['serve']],
		['0.0.0-beta-1', ['run'], ['run', '--standalone']],
	])('is avoided by version %s with %j as %j', (version, args, expectedArgs) => {
		expect(launch(['opencode', ...args], {files: createProgram(version)}).command.slice(1)).toEqual(expectedArgs);
	});

	test('cannot be redirected through --server', () => {
		expect(() => launch(['opencode', '--server', server])).toThrow('Remove --server');
	});
});

test.each([['box/a'], [{providerID: 'box', model: 'a'}]])(
	"OpenCode 2's provider is redirected, and keeps the model %j",
	model => {
		const createProviders = baseURL => ({box: {settings: {baseURL}, models: {b: {settings: {baseURL}}}}});
		const files = {'~/opencode.json': JSON.stringify({model, providers: createProviders(`${server}/v1`)})};
		const {env, isConfigured} = launch(['opencode'], {files});
		expect(isConfigured).toBe(true);
		expect(JSON.parse(env.OPENCODE_CONFIG_CONTENT)).toEqual({providers: createProviders(`${tap}/v1`)});
	},
);

test("OpenCode's settings may have comments, trailing commas and variables", () => {
	const text =
		'// Mine.\n{"model": "box/a", /* b */ "provider": {"box": {"options": {"baseURL": "{env:BOX}/v1",},},},}';
	const {env} = launch(['opencode'], {files: {'~/opencode.jsonc': text}, env: {BOX: server}});
	expect(JSON.parse(env.OPENCODE_CONFIG_CONTENT)).toEqual({provider: {box: {options: {baseURL: `${tap}/v1`}}}});
});

test("Qwen Code's providers are redirected, and the system settings are preserved", () => {
	const buildProviders = baseUrl => ({openai: [{id: 'mine', baseUrl, envKey: 'KEY'}]});
	const files = {
		'~/.qwen/settings.json': JSON.stringify({model: {name: 'mine'}, modelProviders: buildProviders(`${server}/v1`)}),
		'~/system.json': '{"tools": {"sandbox": true}}',
	};
	expect(JSON.parse(launch(['qwen'], {files}).texts[0])).toEqual({
		tools: {sandbox: true},
		modelProviders: buildProviders(`${tap}/v1`),
	});
});

test('the model name is shell-quoted in the printed settings', () => {
	const model = `it's $(echo run) "here"`;
	const {text} = agentsById['claude-code'].buildSettings({url: server, model});
	expect(execFileSync('sh', ['-c', `${text}\nprintf %s "$ANTHROPIC_MODEL"`], {encoding: 'utf8'})).toBe(model);
});

test.each(allAgents)('the manual has the settings that are printed for $id', agent => {
	const {text} = agent.buildSettings({url: 'http://gpu-box:8000', model: 'my-model', window: 131_072});
	expect(readFileSync(new URL('../../docs/check.md', import.meta.url), 'utf8')).toContain(text);
});
