import {join} from 'node:path';
import {parse as parseToml} from 'smol-toml';
import {getStringByPath, isObject} from '../base/json.ts';
import {formatHomePath} from '../base/platform.ts';
import type {AgentProfile} from './agent.ts';
import {
	apiKeyVariable,
	type Endpoint,
	findOptionOccurrences,
	insertOverridingArgs,
	type Redirection,
	type RedirectionContext,
	readConfigText,
	redirectUrl,
} from './endpoint-config.ts';
import {defineFileReader, defineTool} from './tools.ts';

const version = '0.177.4';

const configOptions = ['-c', '--config'];

/** A JSON string is also a valid TOML string. */
const buildModelLines = ({model, window: contextLength}: Endpoint, provider: string) => [
	`model = ${JSON.stringify(model)}`,
	`model_provider = "${provider}"`,
	...(contextLength ? [`model_context_window = ${contextLength}`] : []),
];

const buildProviderLines = ({url}: Endpoint, provider: string) => [
	`name = "${provider}"`,
	`base_url = ${JSON.stringify(`${url}/v1`)}`,
	'wire_api = "responses"',
];

/** Undefined for invalid TOML, which Codex reports itself. */
function parseConfig(toml: string): Record<string, unknown> | undefined {
	try {
		return parseToml(toml, {integersAsBigInt: 'asNeeded'});
	} catch {
		return undefined;
	}
}

/** Parses `-c KEY=VALUE` as Codex does: `KEY` is split at every dot, and a `VALUE` that is not TOML is a string. */
function parseOverride(override: string): unknown {
	const [key = '', ...valueParts] = override.split('=');
	const text = valueParts.join('=').trim();
	const value = parseConfig(`value = ${text}`)?.value ?? text.replace(/^["']|["']$/g, '');
	return key
		.trim()
		.split('.')
		.reduceRight<unknown>((inner, name) => ({[name]: inner}), value);
}

const builtInProvider = 'openai';

/**
 * Codex splits the key of a `-c` option at every dot, so a provider name such as `llama.cpp` must be inside the value.
 */
function buildBaseUrlLine(provider: string, url: string): string {
	const quotedUrl = JSON.stringify(url);
	if (provider === builtInProvider) return `openai_base_url = ${quotedUrl}`;
	return provider.includes('.')
		? `model_providers = {${JSON.stringify(provider)} = {base_url = ${quotedUrl}}}`
		: `model_providers.${provider}.base_url = ${quotedUrl}`;
}

function buildRedirection(context: RedirectionContext): Redirection {
	const configDirectory = context.env.CODEX_HOME || join(context.home, '.codex');
	const profile = findOptionOccurrences(context.args, '-p', '--profile').at(-1)?.value;
	const fileNames = ['config.toml', ...(profile ? [`${profile}.config.toml`] : [])];
	const layers = [
		...fileNames.map(name => parseConfig(readConfigText(join(configDirectory, name)))),
		...findOptionOccurrences(context.args, ...configOptions).map(({value}) => parseOverride(value)),
	];
	const getSetting = (...keys: string[]) =>
		layers
			.map(layer => keys.reduce((table, key) => (isObject(table) ? table[key] : undefined), layer))
			.findLast(value => typeof value === 'string');
	const buildArgsWithOverrides = (lines: string[]) =>
		insertOverridingArgs(
			context.args,
			configOptions,
			lines.flatMap(line => ['-c', line]),
		);

	if (context.args.includes('--oss')) {
		return {isConfigured: true, args: context.args, env: {CODEX_OSS_BASE_URL: `${context.url}/v1`}};
	}
	const provider = getSetting('model_provider') ?? builtInProvider;
	const configuredUrl =
		provider === builtInProvider ? getSetting('openai_base_url') : getSetting('model_providers', provider, 'base_url');
	const url = redirectUrl(configuredUrl, context);
	if (url) return {isConfigured: true, args: buildArgsWithOverrides([buildBaseUrlLine(provider, url)])};
	const lines = [
		...buildProviderLines(context, 'turnscope'),
		...(context.env[apiKeyVariable] ? [`env_key = "${apiKeyVariable}"`] : []),
	];
	return {
		isConfigured: false,
		args: buildArgsWithOverrides([
			...buildModelLines(context, 'turnscope'),
			...lines.map(line => `model_providers.turnscope.${line}`),
		]),
	};
}

export const codex: AgentProfile = {
	id: 'codex',
	version,

	api: 'responses',
	buildHeaders: sessionId => ({
		accept: 'text/event-stream',
		'user-agent': `codex-tui/${version}`,
		originator: 'codex-tui',
		'session-id': sessionId,
		'thread-id': sessionId,
		'x-client-request-id': sessionId,
		'x-codex-beta-features': 'remote_compaction_v2',
		'x-codex-exclude': 'tools,usage.attribution',
		'x-codex-exclude-stream-fields': 'delta.sequence_number,reasoning.added.encrypted_content',
		'x-codex-turn-metadata': JSON.stringify({session_id: sessionId, thread_id: sessionId, request_kind: 'turn'}),
		'x-codex-window-id': `${sessionId}:0`,
	}),
	buildBodyFields: sessionId => ({
		tool_choice: 'auto',
		parallel_tool_calls: true,
		reasoning: {summary: 'auto'},
		store: false,
		include: ['reasoning.encrypted_content'],
		prompt_cache_key: sessionId,
		client_metadata: {session_id: sessionId, thread_id: sessionId, 'x-codex-window-id': `${sessionId}:0`},
	}),
	maxTokens: null,
	timeoutS: 300,

	prefixMessages: [
		{role: 'developer', characters: [16_979]},
		{role: 'developer', characters: [603, 559]},
		{role: 'user', characters: [141, 1007]},
	],
	tools: {
		extra: {strict: false},
		schema: {additionalProperties: false},
		keywords: {records: {minItems: 1}},
		shapes: [
			defineTool(1529, 82, 'text', 'text', 'flag', 'number', 'list', 'choice', 'text', 'flag', 'text', 'number'),
			defineTool(784, 80, 'text', 'number', 'number', 'number'),
			defineTool(628, 238, 'text', 'text'),
			defineTool(717, 300, 'text', 'text'),
			defineTool(526, 83, 'text', 'text'),
			{type: 'namespace', description: 23, members: [defineTool(1355, 120, 'records')]},
			defineFileReader(371, 124, 'text'),
			defineTool(299, 145),
			{
				type: 'namespace',
				description: 43,
				members: [
					defineTool(548, 298, 'text'),
					defineTool(314, 89, 'text'),
					defineTool(1594, 215, 'flag', 'records', 'text', 'text'),
					defineTool(5631, 4056, 'flag', 'records', 'text', 'text', 'text'),
					defineTool(736, 252, 'list', 'number'),
				],
			},
			{
				type: 'namespace',
				description: 38,
				members: [
					defineTool(472, 179, 'text', 'text', 'text'),
					defineTool(1011, 764, 'choice', 'text'),
					defineTool(276, 86, 'text'),
					defineTool(556, 333, 'text'),
					defineTool(320, 95, 'text', 'count'),
					defineTool(313, 124, 'count'),
					defineTool(337, 146, 'text'),
					defineTool(800, 309, 'map'),
					defineTool(474, 137, 'text', 'flag', 'count', 'text', 'count'),
					defineTool(444, 128, 'text', 'text', 'text'),
					defineTool(356, 118, 'flag', 'text'),
					defineTool(290, 62, 'text', 'text'),
					defineTool(588, 191, 'records', 'count'),
				],
			},
			{
				type: 'namespace',
				description: 29,
				members: [defineTool(760, 265, 'text', 'count'), defineTool(281, 122), defineTool(2172, 1541, 'choice')],
			},
			{type: 'built_in', value: {type: 'web_search', external_web_access: false}},
		],
	},

	userContent: 'parts',
	resultContent: 'string',
	keepsArgumentText: true,
	extraItemFields: {
		message: id => ({id: `msg_${id}`}),
		reasoning: id => ({id: `rs_${id}`, encrypted_content: ''}),
		reply: id => ({id: `msg_${id}`, status: 'completed'}),
		text: () => ({annotations: []}),
		call: id => ({id: `fc_${id}`, status: 'completed'}),
		result: id => ({id: `fco_${id}`}),
	},

	remediations: {
		tools_changed: 'Keep the same MCP servers and features for a whole Codex session, and upgrade Codex.',
		tool_type: `In ${formatHomePath('.codex/config.toml')}, web_search = "disabled" removes the search tool. agents.enabled = false and features.goals = false remove the largest namespaces. An older Codex needs features.multi_agent = false for the first.`,
		timeout: `Raise stream_idle_timeout_ms for the provider in ${formatHomePath('.codex/config.toml')}.`,
	},

	program: 'codex',
	npmPackage: '@openai/codex',
	matchesRequest: (header, body) =>
		/^codex[-_]/i.test(header('originator') || header('user-agent')) ||
		getStringByPath(body, 'client_metadata.x-codex-window-id') !== null,
	buildSettings: (endpoint, platform) => ({
		file: formatHomePath('.codex/config.toml', platform),
		text: [
			...buildModelLines(endpoint, 'local'),
			'[model_providers.local]',
			...buildProviderLines(endpoint, 'local'),
		].join('\n'),
	}),
	buildRedirection,
};
