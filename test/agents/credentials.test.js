import {execSync} from 'node:child_process';
import {describe, expect, test} from 'vitest';
import {allAgents} from '../../source/agents/all-agents.ts';
import {launch, server, tap} from './launch-setup.js';

const cloudCredentials = Object.fromEntries(
	[
		...['OPENAI_API_KEY', 'OPENAI_ADMIN_KEY', 'OPENAI_CUSTOM_HEADERS', 'OPENAI_ORG_ID', 'OLLAMA_API_KEY'],
		...['ANTHROPIC_API_KEY', 'ANTHROPIC_AUTH_TOKEN', 'ANTHROPIC_CUSTOM_HEADERS', 'CLAUDE_CODE_OAUTH_TOKEN'],
	].map(name => [name, 'cloud-secret']),
);

describe('an unknown program', () => {
	test.each([
		['unset', {}],
		['another server', {OPENAI_BASE_URL: 'http://127.0.0.1:9002/v1', ANTHROPIC_BASE_URL: 'http://127.0.0.1:9002'}],
		['another server, with an older alias for this one', {OPENAI_BASE_URL: 'http://x/v1', OPENAI_API_BASE: server}],
	])("gets the server's key and no other when the base URL is %s", (_, baseUrls) => {
		const {env, serializedLaunch} = launch(['program'], {
			env: {...cloudCredentials, ...baseUrls, SERVER_API_KEY: 'server-key'},
		});
		expect(serializedLaunch).not.toContain('cloud-secret');
		expect(env).toMatchObject({OPENAI_API_KEY: 'server-key', ANTHROPIC_API_KEY: 'server-key'});
	});

	test('gets a placeholder, so that it does not fall back to a key in .env or a saved login', () => {
		const {env, withheldVariables} = launch(['program'], {files: {'~/.env': 'OPENAI_API_KEY=cloud-secret'}});
		expect(env).toMatchObject({OPENAI_API_KEY: 'none', ANTHROPIC_API_KEY: 'none', ANTHROPIC_AUTH_TOKEN: 'none'});
		expect(withheldVariables).toEqual(['OPENAI_API_KEY']);
	});

	test.each([
		['OPENAI_BASE_URL', 'http://localhost:9000/v1', 'OPENAI_API_KEY', 'ANTHROPIC_API_KEY'],
		['OPENAI_API_BASE', `${server}/v1`, 'OPENAI_API_KEY', 'OLLAMA_API_KEY'],
		['ANTHROPIC_BASE_URL', server, 'ANTHROPIC_AUTH_TOKEN', 'OPENAI_API_KEY'],
		['OLLAMA_HOST', 'localhost:9000', 'OLLAMA_API_KEY', 'OPENAI_API_KEY'],
	])('with %s=%s keeps %s and loses %s', (name, url, keptName, withheldName) => {
		const {env, withheldVariables} = launch(['program'], {env: {...cloudCredentials, [name]: url}});
		expect(env[keptName]).toBe('cloud-secret');
		expect(env[withheldName]).not.toBe('cloud-secret');
		expect(withheldVariables).toContain(withheldName);
	});

	test("keeps a key when the server is its API's default host", () => {
		const {env} = launch(['program'], {env: cloudCredentials, serverUrl: 'https://api.openai.com'});
		expect([env.OPENAI_API_KEY, env.ANTHROPIC_API_KEY]).toEqual(['cloud-secret', 'none']);
	});

	test('gets the key that .env pairs with this server, and not the one in the environment', () => {
		const files = {'~/.env': `OPENAI_BASE_URL=${server}/v1\nOPENAI_API_KEY="file-key" # local\n`};
		expect(launch(['program'], {files, env: cloudCredentials}).env.OPENAI_API_KEY).toBe('file-key');
	});

	test('does not fall back to a key that .env pairs with another server', () => {
		const files = {'~/.env': 'OPENAI_BASE_URL=http://127.0.0.1:9002/v1\nOPENAI_API_KEY=cloud-secret\n'};
		expect(launch(['program'], {files, env: {OPENAI_BASE_URL: server}}).env.OPENAI_API_KEY).toBe('none');
	});
});

describe.each(allAgents)('$id without settings for the server', agent => {
	test("passes no cloud key to a tool that inherits the tap's base URL", () => {
		const {env} = launch([agent.program], {env: cloudCredentials});
		const redirectedPrefixes = ['OPENAI', 'ANTHROPIC'].filter(prefix => env[`${prefix}_BASE_URL`]?.startsWith(tap));
		const exposedNames = Object.keys(env).filter(
			name => env[name] === 'cloud-secret' && redirectedPrefixes.some(prefix => name.startsWith(prefix)),
		);
		expect(exposedNames).toEqual([]);
	});

	test("has the server's key in no file or argument", () => {
		const {command, texts} = launch([agent.program], {env: {SERVER_API_KEY: 'server-key'}});
		expect([...command, ...texts].join()).not.toContain('server-key');
	});
});

test("Claude Code's key helper prints the server's key", () => {
	const {env, texts} = launch(['claude'], {env: {SERVER_API_KEY: 'server-key'}});
	expect(execSync(JSON.parse(texts[0]).apiKeyHelper, {env, encoding: 'utf8'}).trim()).toBe('server-key');
});

test.each([
	'CLAUDE_CODE_USE_BEDROCK',
	'CLAUDE_CODE_USE_MANTLE',
	'CLAUDE_CODE_USE_ANTHROPIC_AWS',
	'CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD',
	'ANTHROPIC_UNIX_SOCKET',
])('Claude Code has %s cleared, in its environment and its settings', name => {
	for (const baseUrl of [{}, {ANTHROPIC_BASE_URL: server}]) {
		const {env, texts} = launch(['claude'], {env: {[name]: '1', ...baseUrl}});
		expect([env[name], JSON.parse(texts[0]).env[name]]).toEqual(['', '']);
	}
});

test("Claude Code keeps a gateway's login only if the gateway is the server", () => {
	const getGatewayFlag = url =>
		launch(['claude'], {env: {CLAUDE_CODE_USE_GATEWAY: '1', ANTHROPIC_BASE_URL: url}}).env.CLAUDE_CODE_USE_GATEWAY;
	expect([server, 'http://127.0.0.1:9002'].map(getGatewayFlag)).toEqual(['1', '']);
});

test("Qwen Code's provider for this server does not pair OPENAI_API_KEY with the tap", () => {
	const provider = {id: 'mine', baseUrl: `${server}/v1`, envKey: 'LOCAL_KEY'};
	const files = {
		'~/.qwen/settings.json': JSON.stringify({model: {name: 'mine'}, modelProviders: {openai: [provider]}}),
	};
	const {env, isConfigured} = launch(['qwen'], {files, env: cloudCredentials});
	expect([isConfigured, env.OPENAI_BASE_URL]).toEqual([true, undefined]);
});

test("pi's provider refers to the key's variable, for releases with and without $NAME syntax", async () => {
	const {texts, env} = launch(['pi'], {env: {SERVER_API_KEY: 'server-key'}});
	const source = `export const process = {env: ${JSON.stringify(env)}};\n${texts[0]}`;
	const extension = await import(`data:text/javascript,${encodeURIComponent(source)}`);
	const providers = [];
	extension.default({registerProvider: (_, provider) => providers.push(provider)});
	expect(providers).toMatchObject([{apiKey: '$SERVER_API_KEY'}]);
	expect(extension.process.env[providers[0].apiKey]).toBe('server-key');
});
