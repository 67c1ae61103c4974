import {dirname, join} from 'node:path';
import {getStringByPath, isObject} from '../base/json.ts';
import {formatHomePath, type Platform} from '../base/platform.ts';
import type {AgentProfile} from './agent.ts';
import {
	buildJsonSettings,
	type Endpoint,
	findOptionOccurrences,
	getApiKey,
	listAncestorDirectories,
	placeholderKey,
	type Redirection,
	type RedirectionContext,
	readDotenv,
	readSettings,
	redirectUrl,
} from './endpoint-config.ts';
import {openaiVariables, redirectSdk} from './sdk-environment.ts';
import {defineFileReader, defineTool} from './tools.ts';

const version = '0.24.4';

const systemSettingsPaths: Partial<Record<Platform, string>> = {
	darwin: '/Library/Application Support/QwenCode/settings.json',
	win32: 'C:\\ProgramData\\qwen-code\\settings.json',
};

const createProviderEntry = ({url, model, window: contextLength}: Endpoint, envKey: string) => ({
	id: model,
	baseUrl: `${url}/v1`,
	envKey,
	...(contextLength && {generationConfig: {contextWindowSize: contextLength}}),
});

/**
 * A `modelProviders` entry overrides flags and environment variables, and only the system settings override such an
 * entry. So the run uses a copy of the system settings with the entries added.
 */
function buildRedirection(context: RedirectionContext): Redirection {
	const {env} = context;
	const systemPath =
		env.QWEN_CODE_SYSTEM_SETTINGS_PATH || (systemSettingsPaths[context.platform] ?? '/etc/qwen-code/settings.json');
	const systemSettings = readSettings(systemPath);
	const userDirectory = env.QWEN_HOME || join(context.home, '.qwen');
	const settingsLayers = [
		readSettings(join(userDirectory, 'settings.json')),
		readSettings(join(context.cwd, '.qwen', 'settings.json')),
		systemSettings,
	];
	const getSetting = (path: string) => settingsLayers.map(layer => getStringByPath(layer, path)).findLast(Boolean);
	const envFiles = [join(context.home, '.env'), join(userDirectory, '.env')]
		.concat(
			listAncestorDirectories(context.cwd).flatMap(directory => [
				join(directory, '.env'),
				join(directory, '.qwen', '.env'),
			]),
		)
		.map(readDotenv);
	const getVariable = (name: string) =>
		env[name] || envFiles.map(variables => variables[name]).findLast(Boolean) || getSetting(`env.${name}`);

	const providers = settingsLayers.map(layer => layer.modelProviders).findLast(isObject) ?? {};
	const model =
		findOptionOccurrences(context.args, '-m', '--model').at(-1)?.value ??
		getSetting('model.name') ??
		getVariable('OPENAI_MODEL');
	const entry = Object.values(providers)
		.flat()
		.find(entry => getStringByPath(entry, 'id') === model && redirectUrl(getStringByPath(entry, 'baseUrl'), context));
	const baseUrlArgument = findOptionOccurrences(context.args, '--openai-base-url').at(-1)?.value;
	const url = redirectUrl(
		getStringByPath(entry, 'baseUrl') ??
			baseUrlArgument ??
			getVariable('OPENAI_BASE_URL') ??
			getSetting('security.auth.baseUrl'),
		context,
	);

	const settingsPath = join(context.tempDirectory, 'settings.json');
	const pathVariables = {
		QWEN_CODE_SYSTEM_SETTINGS_PATH: settingsPath,
		QWEN_CODE_SYSTEM_DEFAULTS_PATH:
			env.QWEN_CODE_SYSTEM_DEFAULTS_PATH || join(dirname(systemPath), 'system-defaults.json'),
	};
	const getSystemSection = (name: string) => (isObject(systemSettings[name]) ? systemSettings[name] : {});
	if (url) {
		const settings = {
			...systemSettings,
			modelProviders: providers,
			...(getSetting('model.baseUrl') && {model: {...getSystemSection('model'), baseUrl: url}}),
		};
		const text = JSON.stringify(settings, (key, value) => (key === 'baseUrl' && redirectUrl(value, context)) || value);
		return {
			isConfigured: true,
			args: context.args.map(argument => (baseUrlArgument ? argument.replace(baseUrlArgument, url) : argument)),
			// A provider entry has its own key, so OPENAI_API_KEY may belong to another server.
			env: {
				...pathVariables,
				...((!entry || redirectUrl(getVariable('OPENAI_BASE_URL'), context)) && {OPENAI_BASE_URL: url}),
			},
			files: {[settingsPath]: text},
		};
	}
	const providerEntry = createProviderEntry(context, 'OPENAI_API_KEY');
	const settings = {
		...systemSettings,
		modelProviders: {openai: [providerEntry]},
		model: {...getSystemSection('model'), name: context.model, baseUrl: providerEntry.baseUrl},
	};
	return {
		isConfigured: false,
		args: [
			...(findOptionOccurrences(context.args, '--auth-type').length > 0 ? [] : ['--auth-type', 'openai']),
			...context.args,
		],
		env: {...pathVariables, ...redirectSdk(openaiVariables, context).env, OPENAI_API_KEY: getApiKey(context)},
		files: {[settingsPath]: JSON.stringify(settings)},
	};
}

export const qwenCode: AgentProfile = {
	id: 'qwen-code',
	version,

	api: 'chat',
	buildHeaders: () => ({accept: 'application/json', 'user-agent': `QwenCode/${version}`}),
	buildBodyFields: () => ({stream_options: {include_usage: true}}),
	maxTokens: 32_000,
	timeoutS: 120,

	prefixMessages: [{role: 'system', characters: 28_395}],
	firstPreambleLengths: [6099, 397, 2625, 224],
	laterPreambleLengths: [224],
	tools: {
		keywords: {
			count: {minimum: 1, maximum: 600_000},
			document: {maxLength: 1500},
			flag: {default: false},
			label: {minLength: 2, maxLength: 50},
			map: {additionalProperties: true},
			records: {minItems: 1, maxItems: 4},
		},
		shapes: [
			defineTool(14312, 10716, 'text', 'text', 'text', 'either', 'list', 'label', 'flag', 'choice', 'text'),
			defineTool(1775, 1408, 'text', 'text'),
			defineTool(2880, 815, 'records', 'map'),
			defineTool(559, 288, 'text'),
			defineTool(2468, 1518, 'text', 'text', 'text', 'flag'),
			defineTool(1312, 847, 'flag'),
			defineTool(2297, 1559, 'text', 'text', 'text'),
			{...defineTool(438, 367), parameters: null},
			defineTool(1082, 543, 'text', 'text'),
			defineTool(1099, 452, 'text', 'text', 'text', 'count'),
			{...defineTool(1093, 1019), parameters: null},
			defineTool(1155, 260, 'text', 'text', 'text', 'choice', 'choice'),
			defineTool(1344, 992, 'document'),
			defineFileReader(2738, 1429, 'text', 'nullable', 'nullable', 'nullable'),
			defineTool(6143, 4946, 'text', 'flag', 'count', 'text', 'text'),
			defineTool(2253, 1895, 'text', 'text'),
			defineTool(613, 218, 'text', 'map'),
			defineTool(1550, 1102, 'text', 'count'),
			defineTool(1983, 1547, 'choice', 'text', 'choice'),
			defineTool(1793, 1180, 'text', 'text', 'flag'),
		],
	},

	userContent: 'parts',
	resultContent: 'parts',
	sendsEmptyText: true,

	remediations: {
		system_changed: 'Keep a Qwen Code session open: resuming one writes the current git status into its system text.',
		history_edited: `In ${formatHomePath('.qwen/settings.json')}, set toolResultsThresholdMinutes and toolResultsTotalCharsThreshold under context.clearContextOnIdle to -1, so that old tool output stays.`,
		evicted: `Set ui.enableFollowupSuggestions to false in ${formatHomePath('.qwen/settings.json')}, which saves a request after each turn.`,
		output_limit: 'Set QWEN_CODE_MAX_OUTPUT_TOKENS to a lower limit for Qwen Code.',
		timeout: 'Raise QWEN_CODE_API_TIMEOUT_MS and QWEN_STREAM_IDLE_TIMEOUT_MS for Qwen Code.',
	},

	program: 'qwen',
	npmPackage: '@qwen-code/qwen-code',
	matchesRequest: getHeader => getHeader('user-agent').startsWith('QwenCode/'),
	buildSettings: (endpoint, platform) =>
		buildJsonSettings(formatHomePath('.qwen/settings.json', platform), {
			modelProviders: {openai: [createProviderEntry(endpoint, 'LOCAL_API_KEY')]},
			env: {LOCAL_API_KEY: placeholderKey},
			security: {auth: {selectedType: 'openai'}},
			model: {name: endpoint.model},
		}),
	buildRedirection,
};
