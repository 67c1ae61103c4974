import {join} from 'node:path';
import {getArrayByPath, getByPath, getStringByPath, isObject} from '../base/json.ts';
import {expandHome, formatHomePath} from '../base/platform.ts';
import type {AgentProfile} from './agent.ts';
import {
	apiKeyVariable,
	buildJsonSettings,
	type Endpoint,
	findOptionOccurrences,
	getApiKey,
	placeholderKey,
	type Redirection,
	type RedirectionContext,
	readSettings,
	redirectUrl,
} from './endpoint-config.ts';
import {defineFileReader, defineTool} from './tools.ts';

const maxTokens = 16_384;

const buildProviderConfig = ({url, model, window: contextLength}: Endpoint, apiKey: string, defaults: object = {}) => ({
	baseUrl: `${url}/v1`,
	api: 'openai-completions',
	apiKey,
	models: [{...defaults, id: model, reasoning: true, ...(contextLength && {contextWindow: contextLength})}],
});

/** pi's defaults for a model in models.json. An extension must specify them explicitly. */
const modelDefaults = {
	input: ['text'],
	cost: {input: 0, output: 0, cacheRead: 0, cacheWrite: 0},
	contextWindow: 128_000,
	maxTokens,
};

const keyReference = `$${apiKeyVariable}`;

/** Before 0.77, pi takes the whole `apiKey` as a variable's name, including the `$`. */
const legacyKeyStatement = `process.env[${JSON.stringify(keyReference)}] = process.env.${apiKeyVariable};`;

/**
 * pi has no variable or flag for the base URL, but an extension can override a provider's URL or register a new
 * provider.
 */
function buildRedirection(context: RedirectionContext): Redirection {
	const configDirectory = expandHome(context.env.PI_CODING_AGENT_DIR || '~/.pi/agent', context.home);
	const {providers} = readSettings(join(configDirectory, 'models.json'));
	const matchingProviders = Object.entries(isObject(providers) ? providers : {}).flatMap(([name, provider]) => {
		const baseUrl = redirectUrl(getStringByPath(provider, 'baseUrl'), context);
		const models = getArrayByPath(provider, 'models').flatMap(model => getStringByPath(model, 'id') ?? []);
		return baseUrl ? [{name, config: {baseUrl}, models}] : [];
	});
	const newProvider = {
		name: 'turnscope',
		config: buildProviderConfig(context, keyReference, {...modelDefaults, name: context.model}),
		models: [],
	};
	const registrationStatements = (matchingProviders.length > 0 ? matchingProviders : [newProvider]).map(
		({name, config}) => `pi.registerProvider(${JSON.stringify(name)}, ${JSON.stringify(config)});`,
	);
	if (matchingProviders.length === 0) registrationStatements.unshift(legacyKeyStatement);

	const {name, models} = matchingProviders[0] ?? newProvider;
	const {defaultProvider} = {
		...readSettings(join(configDirectory, 'settings.json')),
		...readSettings(join(context.cwd, '.pi', 'settings.json')),
	};
	const isModelSelected =
		findOptionOccurrences(context.args, '--model').length > 0 ||
		matchingProviders.some(({name}) => name === defaultProvider);
	const model = models.find(id => id === context.model) ?? models[0] ?? context.model;
	const extensionPath = join(context.tempDirectory, 'turnscope.js');
	return {
		isConfigured: matchingProviders.length > 0,
		args: [
			'--extension',
			extensionPath,
			...(isModelSelected ? [] : ['--provider', name, '--model', model]),
			...context.args,
		],
		env: matchingProviders.length > 0 ? {} : {[apiKeyVariable]: getApiKey(context)},
		files: {[extensionPath]: `export default function (pi) {\n${registrationStatements.join('\n')}\n}\n`},
	};
}

export const pi: AgentProfile = {
	id: 'pi',
	version: '0.73.1',

	api: 'chat',
	buildHeaders: () => ({accept: 'application/json', 'user-agent': 'OpenAI/JS 6.26.0'}),
	buildBodyFields: () => ({
		stream_options: {include_usage: true},
		store: false,
		max_completion_tokens: maxTokens,
		reasoning_effort: 'medium',
	}),
	maxTokens,
	timeoutS: 600,

	// For a model that is not marked as reasoning, the role is `system`.
	prefixMessages: [{role: 'developer', characters: 2484}],
	tools: {
		extra: {strict: false},
		// pi lists its file reader first. The emulated reader has a fixed name, so it comes second and the first tool
		// carries the nonce.
		shapes: [
			defineTool(557, 248, 'text', 'number'),
			defineFileReader(694, 298, 'text', 'number', 'number'),
			{...defineTool(1252, 326, 'text', 'records'), schema: {additionalProperties: false}},
			defineTool(445, 127, 'text', 'text'),
		],
	},

	userContent: 'parts',
	resultContent: 'string',
	keepsReasoningField: true,

	remediations: {
		developer_role: `Set "compat": {"supportsDeveloperRole": false} for the provider in ${formatHomePath('.pi/agent/models.json')}.`,
		reasoning_effort: `Set "compat": {"supportsReasoningEffort": false} for the provider in ${formatHomePath('.pi/agent/models.json')}.`,
		output_limit: `Set a lower "maxTokens" for the model in ${formatHomePath('.pi/agent/models.json')}.`,
		timeout: `Raise retry.provider.timeoutMs in ${formatHomePath('.pi/agent/settings.json')}.`,
	},

	program: 'pi',
	npmPackage: '@earendil-works/pi-coding-agent',
	aliases: [{program: 'pi', npmPackage: '@mariozechner/pi-coding-agent'}],
	// pi sends the headers of OpenAI's client library, so it is identified by its tool names or body fields.
	matchesRequest(getHeader, body) {
		if (!getHeader('user-agent').startsWith('OpenAI/JS')) return false;
		const names = getArrayByPath(body, 'tools')
			.slice(0, 4)
			.map(tool => getStringByPath(tool, 'function.name'));
		const hasPiFields = getByPath(body, 'store') === false && getByPath(body, 'max_completion_tokens') === maxTokens;
		return names.join() === 'read,bash,edit,write' || hasPiFields;
	},
	buildSettings: (endpoint, platform) =>
		buildJsonSettings(formatHomePath('.pi/agent/models.json', platform), {
			providers: {local: buildProviderConfig(endpoint, placeholderKey)},
		}),
	buildRedirection,
};
