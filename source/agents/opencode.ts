import {join} from 'node:path';
import {UserError} from '../base/errors.ts';
import {getStringByPath, isObject} from '../base/json.ts';
import {formatHomePath} from '../base/platform.ts';
import type {AgentProfile} from './agent.ts';
import {
	apiKeyVariable,
	buildJsonSettings,
	computeOutputLimit,
	type Endpoint,
	findOptionOccurrences,
	listAncestorDirectories,
	parseSettings,
	type Redirection,
	type RedirectionContext,
	readSettings,
	redirectUrl,
} from './endpoint-config.ts';
import {defineFileReader, defineTool} from './tools.ts';

// OpenCode 2 runs sessions in a shared background service, which does not read the environment of a later command.
// A service started with the tap's URL would also keep that URL after the tap has exited.

/** These subcommands run their own server or none, and reject `--standalone`. */
const subcommandsWithoutFlag = new Set([
	'acp',
	'serve',
	'service',
	'upgrade',
	'update',
	'uninstall',
	'debug',
	'mcp',
	'plugin',
	'pair',
	'reload',
]);

function hasBackgroundService({queryProgram}: RedirectionContext): boolean {
	const majorVersion = Number(/(\d+)\.\d+\.\d+/.exec(queryProgram('--version'))?.[1]);
	// Preview builds have the version 0.0.0.
	return majorVersion === 0 ? queryProgram('--help').includes('--standalone') : majorVersion >= 2;
}

/** The arguments of `run`, with `--standalone` added where OpenCode would otherwise use its background service. */
function addStandaloneFlag(run: RedirectionContext): string[] {
	const {args} = run;
	const options = args.includes('--') ? args.slice(0, args.indexOf('--')) : args;
	if (findOptionOccurrences(options, '--server').length > 0) {
		throw new UserError(
			'With --server, another OpenCode process sends the requests, so the tap cannot redirect them. Remove --server, or run turnscope tap -- opencode serve.',
		);
	}
	const needsFlag =
		!options.includes('--standalone') && !subcommandsWithoutFlag.has(args[0] ?? '') && hasBackgroundService(run);
	return needsFlag ? args.toSpliced(options.length, 0, '--standalone') : args;
}

const version = '1.19.5';

const maxTokens = 32_000;

/** OpenCode reserves the output limit within the context length, so a small context length needs a smaller limit. */
const buildProviderConfig = ({url, model, window: contextLength}: Endpoint, options: object = {}) => ({
	npm: '@ai-sdk/openai-compatible',
	options: {baseURL: `${url}/v1`, ...options},
	models: {
		[model]: contextLength
			? {limit: {context: contextLength, output: Math.min(maxTokens, computeOutputLimit(contextLength))}}
			: {},
	},
});

const getObjectField = (json: unknown, key: string) => {
	const value = isObject(json) ? json[key] : null;
	return isObject(value) ? value : {};
};

function ensureObjectAt(root: Record<string, unknown>, path: string[]): Record<string, unknown> {
	return path.reduce((parent, key) => {
		const child = getObjectField(parent, key);
		parent[key] = child;
		return child;
	}, root);
}

/** The keys of version 1, and those of version 2. */
const configFormats = [
	{providersKey: 'provider', settingsKey: 'options'},
	{providersKey: 'providers', settingsKey: 'settings'},
];

type ProviderPath = [providersKey: string, providerName: string, ...keys: string[]];

/** The path of each object in `layers` that can hold a `baseURL`: a provider's settings, and those of its models. */
const listBaseUrlPaths = (configLayers: Record<string, unknown>[]): ProviderPath[] =>
	configLayers.flatMap(layer =>
		configFormats.flatMap(({providersKey, settingsKey}) =>
			Object.entries(getObjectField(layer, providersKey)).flatMap(([name, provider]) =>
				[[], ...Object.keys(getObjectField(provider, 'models')).map(model => ['models', model])].map(
					(keys): ProviderPath => [providersKey, name, ...keys, settingsKey],
				),
			),
		),
	);

/** `OPENCODE_CONFIG_CONTENT` takes precedence over every config file. */
function buildRedirection(context: RedirectionContext): Redirection {
	const {env} = context;
	const listConfigPaths = (directory: string) => ['opencode.json', 'opencode.jsonc'].map(name => join(directory, name));
	const inlineConfig = parseSettings(env.OPENCODE_CONFIG_CONTENT ?? '');
	const configPaths = [
		...listConfigPaths(join(env.XDG_CONFIG_HOME || join(context.home, '.config'), 'opencode')),
		env.OPENCODE_CONFIG,
		...listAncestorDirectories(context.cwd).flatMap(directory => [
			...listConfigPaths(directory),
			...listConfigPaths(join(directory, '.opencode')),
		]),
		...(env.OPENCODE_CONFIG_DIR ? listConfigPaths(env.OPENCODE_CONFIG_DIR) : []),
	];
	const configLayers = [...configPaths.map(readSettings), inlineConfig];

	const config = structuredClone(inlineConfig);
	const serverProviders: string[] = [];
	for (const path of listBaseUrlPaths(configLayers)) {
		const savedUrl = configLayers
			.map(layer => getStringByPath(path.reduce(getObjectField, layer), 'baseURL'))
			.findLast(Boolean);
		const baseURL = redirectUrl(
			savedUrl?.replace(/\{env:(\w+)}/g, (_, variable) => env[variable] ?? ''),
			context,
		);
		if (!baseURL) continue;
		ensureObjectAt(config, path).baseURL = baseURL;
		serverProviders.push(path[1]);
	}

	const [firstProviderName] = serverProviders;
	// Version 2 reads the format of version 1 too.
	if (!firstProviderName) {
		ensureObjectAt(config, ['provider']).turnscope = buildProviderConfig(
			context,
			env[apiKeyVariable] ? {apiKey: `{env:${apiKeyVariable}}`} : {},
		);
	}
	// A configured model of another provider would make the session bypass the server.
	const savedProvider = configLayers
		.map(layer => getStringByPath(layer, 'model')?.split('/')[0] ?? getStringByPath(layer, 'model.providerID'))
		.findLast(Boolean);
	if (!serverProviders.includes(savedProvider ?? '')) {
		const listedModels = configLayers.flatMap(layer =>
			configFormats.flatMap(({providersKey}) =>
				Object.keys([providersKey, firstProviderName ?? '', 'models'].reduce(getObjectField, layer)),
			),
		);
		config.model = `${firstProviderName ?? 'turnscope'}/${listedModels.includes(context.model) ? context.model : (listedModels[0] ?? context.model)}`;
	}
	return {
		isConfigured: firstProviderName !== undefined,
		args: addStandaloneFlag(context),
		env: {OPENCODE_CONFIG_CONTENT: JSON.stringify(config)},
	};
}

export const opencode: AgentProfile = {
	id: 'opencode',
	version,

	api: 'chat',
	buildHeaders(sessionId) {
		const id = `ses_${sessionId.replaceAll('-', '').slice(0, 26)}`;
		return {
			accept: '*/*',
			'user-agent': `opencode/${version}`,
			'x-opencode-session-id': id,
			'x-session-affinity': id,
			'x-session-id': id,
		};
	},
	buildBodyFields: () => ({tool_choice: 'auto', stream_options: {include_usage: true}}),
	maxTokens,
	timeoutS: 300,

	prefixMessages: [{role: 'system', characters: 9717}],
	tools: {
		schema: {$schema: 'https://json-schema.org/draft/2020-12/schema'},
		keywords: {
			count: {minimum: 0, exclusiveMinimum: 0, maximum: Number.MAX_SAFE_INTEGER},
			choice: {default: 'normal'},
		},
		shapes: [
			defineTool(5309, 4662, 'text', 'count', 'text'),
			defineTool(1958, 1369, 'text', 'text', 'text', 'flag'),
			defineTool(1114, 517, 'text', 'text'),
			defineTool(1183, 657, 'text', 'text', 'text'),
			defineTool(1514, 657, 'records'),
			defineFileReader(1734, 1158, 'text', 'count', 'count'),
			defineTool(676, 399, 'text'),
			defineTool(3856, 3019, 'text', 'text', 'text', 'text', 'text'),
			defineTool(2686, 2012, 'records'),
			defineTool(1293, 750, 'text', 'choice', 'number'),
			defineTool(1026, 623, 'text', 'text'),
		],
	},

	userContent: 'string',
	resultContent: 'string',
	sendsEmptyText: true,

	remediations: {
		tools_changed: 'Stay in one mode, plan or build, during a long OpenCode session, and upgrade OpenCode.',
		history_edited: 'Set "compaction": {"prune": false} in opencode.json, so that old tool output stays.',
		evicted: 'If title requests take the slot, set "small_model" in opencode.json to a model on another server.',
		output_limit: 'Set a lower "limit": {"context": …, "output": …} for the model in opencode.json.',
		timeout: 'Raise "headerTimeout" and "chunkTimeout" in the provider\'s "options" in opencode.json.',
	},

	program: 'opencode',
	npmPackage: 'opencode-ai',
	aliases: [{program: 'opencode2', npmPackage: '@opencode/cli'}],
	matchesRequest: getHeader =>
		getHeader('user-agent').startsWith('opencode/') || getHeader('x-opencode-session-id') !== '',
	buildSettings: (endpoint, platform) =>
		buildJsonSettings(formatHomePath('.config/opencode/opencode.json', platform), {
			model: `local/${endpoint.model}`,
			provider: {local: buildProviderConfig(endpoint)},
		}),
	buildRedirection,
};
