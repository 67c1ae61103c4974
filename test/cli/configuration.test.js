import {mkdirSync, readdirSync, readFileSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {describe, expect, test} from 'vitest';
import {readConfiguration} from '../../source/cli/configuration/read.ts';
import {buildTargetOptions} from '../../source/cli/target-options.ts';
import {createTempDirectory, runCli, runCliProcess} from '../helpers/cli.js';
import {getDirectoryVariables} from '../helpers/environment.js';
import {prepareLoopArguments, readResult, startTestServer} from '../helpers/loop.js';

function writeConfiguration(content, fileName = 'config.yaml') {
	const cwd = createTempDirectory();
	const directory = getDirectoryVariables(cwd).TURNSCOPE_CONFIG_DIR;
	mkdirSync(directory, {recursive: true});
	writeFileSync(join(directory, fileName), content);
	return {cwd, directory};
}

const readFlags = async (...file) => (await readConfiguration(writeConfiguration(...file).directory)).flags;

async function runConfiguredLoop(content, args = [], env = {}) {
	const {cwd} = writeConfiguration(content);
	const outcome = await runCli([...prepareLoopArguments(cwd), '--out', 'out.json', ...args], {cwd, env});
	return {...outcome, result: readResult(join(cwd, 'out.json'))};
}

const listHeaderValues = ({calls}, name) => [...new Set(calls.map(({headers}) => headers[name]))];

describe('the file format', () => {
	const text = 'url: gpu-box:8000\napi-key: abc\nas: codex,pi\n';

	test.each([
		['a byte-order mark', `\uFEFF${text}`],
		['CRLF', text.replaceAll('\n', '\r\n')],
		['UTF-16', Buffer.from(`\uFEFF${text}`, 'utf16le')],
		['other spellings of keys', 'URL: gpu-box:8000\nApi_Key: abc\n--as: [codex, pi]'],
		['comments and empty values', `# Defaults\n${text}model: # later\nlabel: null\n`],
		['JSON', '{"url": "gpu-box:8000", "apiKey": "abc", "as": ["codex", "pi"]}'],
	])('accepts %s', async (_, content) => {
		expect(await readFlags(content)).toEqual({url: 'gpu-box:8000', 'api-key': 'abc', as: 'codex,pi'});
	});

	test('accepts an empty file, only comments, and the extension yml', async () => {
		expect(await readFlags('')).toEqual({});
		expect(await readFlags('# url: gpu-box:8000\n')).toEqual({});
		expect(await readFlags('plain: Yes\ninsecure: false', 'config.yml')).toEqual({plain: true, insecure: false});
	});

	test('keeps values as written, and the types within extra-body', async () => {
		const content =
			'model: 1.10\napi_key: 007e1\nheader: {X-Team: 01}\nrequire: [window=64K]\nextra_body: {top_k: 20, a: null}';
		expect(await readFlags(content)).toEqual({
			model: '1.10',
			'api-key': '007e1',
			header: ['X-Team: 01'],
			require: ['window=64K'],
			'extra-body': '{"top_k":20,"a":null}',
		});
	});

	test('resolves a relative path against the directory of the file', async () => {
		const {directory} = writeConfiguration('ca-file: ca.pem\nbaseline: accepted');
		expect((await readConfiguration(directory)).flags).toEqual({
			'ca-file': join(directory, 'ca.pem'),
			baseline: 'accepted',
		});
	});

	test.each([
		['as: pi\nulr: x', 'config.yaml:2: there is no key "ulr". Did you mean url?'],
		['accept: true', 'config.yaml:1: accept cannot have a default.'],
		['api_key: secret-1\napi-key: secret-2', 'api-key is there twice'],
		['url: [a, b]', 'config.yaml:1: url takes one URL.'],
		['plain: sometimes', 'plain takes true or false.'],
		['api_key = "secret-1"', 'must have one "key: value" on each line'],
		['api-key: secret-1', "api-key is sent only to the file's url, and the file has none."],
		['url: localhost:1\n\ntimeout: soon', /--timeout takes a number.*\n--timeout is set in .*config.yaml:3\./],
	])('rejects %j', async (content, expectedMessage) => {
		const {status, stderr} = await runConfiguredLoop(content);
		expect(status).toBe(2);
		expect(stderr).toMatch(expectedMessage);
		expect(stderr).not.toContain('secret');
	});
});

describe('defaults', () => {
	const formatCredentials = ({url}) =>
		`url: ${url}\napi-key: file-secret\nheader: {X-Team: team-secret, X-Zone: east}\n`;

	test('apply to the flags that the command has, and are recorded without credentials', async () => {
		const server = await startTestServer();
		const content = `${formatCredentials(server)}label: fp8\nduration: 5\nset: {developers: 3}`;
		const {status, result} = await runConfiguredLoop(content);
		expect([status, result.label]).toEqual([0, 'fp8']);
		expect(listHeaderValues(server, 'authorization')).toEqual(['Bearer file-secret']);
		expect(result.method.command).toContain(`--url ${server.url}`);
		expect(JSON.stringify(result)).not.toMatch(/file-secret|team-secret/);
	});

	test('are outranked by flags and environment variables, entry by entry', async () => {
		const server = await startTestServer();
		const {result} = await runConfiguredLoop(
			`${formatCredentials(server)}label: fp8\nturns: 5`,
			['--url', `${server.url}/v1`, '--label', 'awq', '--header', 'x-zone: west', '--set', 'turns=2'],
			{TURNSCOPE_API_KEY: 'variable-secret'},
		);
		expect([result.label, result.scenario.steps[0].turns]).toEqual(['awq', 2]);
		expect(['authorization', 'x-team', 'x-zone'].map(name => listHeaderValues(server, name))).toEqual([
			['Bearer variable-secret'],
			['team-secret'],
			['west'],
		]);
	});

	test.each(['--url', 'TURNSCOPE_URL', 'OPENAI_BASE_URL'])('send no credential to another %s', async source => {
		const [configuredServer, otherServer] = [await startTestServer(), await startTestServer()];
		const [args, env] = source === '--url' ? [[source, otherServer.url], {}] : [[], {[source]: otherServer.url}];
		const {status} = await runConfiguredLoop(`${formatCredentials(configuredServer)}model: other`, args, env);
		expect(status).toBe(0);
		expect(configuredServer.calls).toEqual([]);
		expect(['authorization', 'x-team'].flatMap(name => listHeaderValues(otherServer, name))).toEqual([
			undefined,
			undefined,
		]);
	});

	test('send no credential to a --dst-url that the file does not name', () => {
		const configuredFlags = {url: 'localhost:1', 'api-key': 'file-secret', header: ['X-Team: team-secret']};
		const flags = {...configuredFlags, configuredFlags, 'dst-url': 'localhost:2'};
		const {keys, sameHostHeaders} = buildTargetOptions(flags, {environment: {}});
		expect([keys.server, keys.sameHost, sameHostHeaders]).toEqual(['file-secret', undefined, {}]);
	});

	test('do not affect demo', async () => {
		const {cwd} = writeConfiguration('not a mapping');
		const {status} = await runCli(['demo', '--agents', '1', '--turns', '2', '--mode', 'warm'], {cwd});
		expect(status).toBe(0);
	});

	test.runIf(process.platform === 'linux')('are read from XDG_CONFIG_HOME', async () => {
		const directory = createTempDirectory();
		mkdirSync(join(directory, 'turnscope'));
		writeFileSync(join(directory, 'turnscope/config.yaml'), 'ulr: x');
		const {stderr} = await runCliProcess(['list'], {env: {TURNSCOPE_CONFIG_DIR: '', XDG_CONFIG_HOME: directory}});
		expect(stderr).toContain(`${directory}/turnscope/config.yaml:1`);
	});
});

test("no test builds a child's environment without the test directories", () => {
	const root = join(import.meta.dirname, '..');
	const paths = readdirSync(root, {recursive: true}).filter(path => path.endsWith('.js'));
	const hasOwnEnvironment = path => /PATH: process\.env\.PATH/.test(readFileSync(join(root, path), 'utf8'));
	expect(paths.filter(hasOwnEnvironment)).toEqual([join('helpers', 'environment.js')]);
});
