/** The billing line precedes the nonce, because a server that removes the line matches it by its prefix. */
import {join, resolve} from 'node:path';
import {billingLinePrefix} from '../api/protocols/billing-line.ts';
import {getStringByPath, isObject} from '../base/json.ts';
import {formatEnvAssignment} from '../base/platform.ts';
import type {AgentProfile} from './agent.ts';
import {
	apiKeyVariable,
	buildShellSettings,
	type Endpoint,
	findOptionOccurrences,
	insertOverridingArgs,
	parseSettings,
	placeholderKey,
	type Redirection,
	type RedirectionContext,
	readSettings,
	redirectUrl,
} from './endpoint-config.ts';
import {defineFileReader, defineTool} from './tools.ts';

const version = '2.1.358';

const betaFeatures = [
	'claude-code-20250219',
	'interleaved-thinking-2025-05-14',
	'context-management-2025-06-27',
	'mid-conversation-tool-changes-2026-07-01',
	'thinking-token-count-2026-05-13',
	'advanced-tool-use-2025-11-20',
	'effort-2025-11-24',
	'thinking-display-updates-2026-08-18',
];

/** Title and subagent requests select a model by tier, so every tier must map to the server's model. */
const buildEnvironmentVariables = ({url, model, window: contextLength}: Endpoint) => ({
	ANTHROPIC_BASE_URL: url,
	ANTHROPIC_AUTH_TOKEN: placeholderKey,
	ANTHROPIC_MODEL: model,
	ANTHROPIC_DEFAULT_OPUS_MODEL: model,
	ANTHROPIC_DEFAULT_SONNET_MODEL: model,
	ANTHROPIC_DEFAULT_HAIKU_MODEL: model,
	...(contextLength && {CLAUDE_CODE_MAX_CONTEXT_TOKENS: String(contextLength)}),
});

/** Each of these selects a provider or a transport that overrides `ANTHROPIC_BASE_URL`. */
const providerVariables = [
	'CLAUDE_CODE_USE_BEDROCK',
	'CLAUDE_CODE_USE_VERTEX',
	'CLAUDE_CODE_USE_FOUNDRY',
	'CLAUDE_CODE_USE_MANTLE',
	'CLAUDE_CODE_USE_ANTHROPIC_AWS',
	'CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD',
	'ANTHROPIC_UNIX_SOCKET',
];

const credentialVariables = [
	'ANTHROPIC_API_KEY',
	'ANTHROPIC_AUTH_TOKEN',
	'ANTHROPIC_CUSTOM_HEADERS',
	'CLAUDE_CODE_OAUTH_TOKEN',
	// Selects a gateway's login, and keeps the base URL.
	'CLAUDE_CODE_USE_GATEWAY',
];

const clearVariables = (names: string[]) => Object.fromEntries(names.map(name => [name, '']));

/** Reads the server's key from the environment, so that it is not written to the settings file. */
const keyHelperCommand = `"${process.execPath}" -p process.env.${apiKeyVariable}`;

/** The `env` of a settings file overrides the process environment, and only `--settings` overrides the file. */
function buildRedirection(context: RedirectionContext): Redirection {
	const settingsArgument = findOptionOccurrences(context.args, '--settings').at(-1)?.value.trim() ?? '{}';
	const commandLineSettings = settingsArgument.startsWith('{')
		? parseSettings(settingsArgument)
		: readSettings(resolve(context.cwd, settingsArgument));
	const settingsLayers = [
		readSettings(join(context.env.CLAUDE_CONFIG_DIR || join(context.home, '.claude'), 'settings.json')),
		readSettings(join(context.cwd, '.claude', 'settings.json')),
		readSettings(join(context.cwd, '.claude', 'settings.local.json')),
		commandLineSettings,
	];
	const effectiveEnv = Object.assign({}, context.env, ...settingsLayers.map(layer => layer.env));
	const url = redirectUrl(effectiveEnv.ANTHROPIC_BASE_URL, context);
	const hasServerKey = Boolean(context.env[apiKeyVariable]);
	const serverVariables = url
		? {ANTHROPIC_BASE_URL: url}
		: {
				...buildEnvironmentVariables(context),
				...clearVariables(credentialVariables),
				...(!hasServerKey && {ANTHROPIC_AUTH_TOKEN: placeholderKey}),
			};
	const env = {...serverVariables, ...clearVariables(providerVariables)};
	const settings = {
		...commandLineSettings,
		...(!url && {apiKeyHelper: hasServerKey ? keyHelperCommand : ''}),
		env: {...(isObject(commandLineSettings.env) && commandLineSettings.env), ...env},
	};
	const settingsPath = join(context.tempDirectory, 'settings.json');
	return {
		isConfigured: url !== null,
		args: insertOverridingArgs(context.args, ['--settings'], ['--settings', settingsPath]),
		env,
		files: {[settingsPath]: JSON.stringify(settings)},
	};
}

export const claudeCode: AgentProfile = {
	id: 'claude-code',
	version,

	api: 'messages',
	query: '?beta=true',
	buildHeaders: sessionId => ({
		accept: 'application/json',
		'user-agent': `claude-cli/${version} (external, cli)`,
		'anthropic-beta': betaFeatures.join(','),
		'anthropic-dangerous-direct-browser-access': 'true',
		'x-app': 'cli',
		'x-claude-code-session-id': sessionId,
	}),
	buildBodyFields: sessionId => ({
		metadata: {
			user_id: JSON.stringify({
				device_id: '0'.repeat(64),
				account_uuid: '',
				session_id: sessionId,
				cc_entrypoint: 'cli',
			}),
		},
		thinking: {type: 'adaptive', display: 'updates'},
		context_management: {edits: [{type: 'clear_thinking_20251015', keep: 'all'}]},
		output_config: {effort: 'high'},
	}),
	maxTokens: 32_000,
	// The header `x-stainless-timeout` states 600 s, but Claude Code disconnects from an idle server sooner.
	timeoutS: 300,

	prefixMessages: [{role: 'system', characters: [57, 7017]}],
	firstPreambleLengths: [582, 577],
	afterFirstMessage: [{role: 'system', characters: 10_740}],
	buildBillingLine(sessionNumber) {
		const suffix = (sessionNumber % 0x1000).toString(16).padStart(3, '0');
		return `${billingLinePrefix} cc_version=${version}.${suffix}; cc_entrypoint=cli;`;
	},
	tools: {
		schema: {$schema: 'https://json-schema.org/draft/2020-12/schema', additionalProperties: false},
		keywords: {
			count: {minimum: 0, exclusiveMinimum: 0, maximum: Number.MAX_SAFE_INTEGER},
			document: {maxLength: 524_288},
			flag: {default: false},
			map: {propertyNames: {type: 'string'}, additionalProperties: {type: 'string'}},
			records: {minItems: 1, maxItems: 32},
		},
		shapes: [
			defineTool(4845, 3047, 'text', 'text', 'text', 'choice', 'choice', 'choice'),
			defineTool(4246, 1394, 'records', 'map', 'map', 'map'),
			defineTool(3698, 2047, 'text', 'number', 'text', 'flag', 'flag'),
			defineTool(964, 360, 'text', 'text', 'text', 'flag'),
			defineTool(1963, 1433, 'label', 'label', 'label'),
			defineFileReader(2034, 905, 'text', 'count', 'count', 'text', 'flag'),
			defineTool(2510, 574, 'choice', 'records'),
			defineTool(4668, 3396, 'number', 'text', 'text', 'flag', 'flag'),
			defineTool(1803, 1417, 'text', 'text'),
			defineTool(1425, 952, 'text', 'number'),
			defineTool(5745, 3554, 'document', 'text', 'text', 'text', 'text', 'text', 'pattern'),
			{...defineTool(204, 83), extra: {defer_loading: true}},
			defineTool(639, 240, 'text', 'text'),
		],
		deferred: [
			defineTool(4889, 3716, 'text', 'text', 'flag', 'flag'),
			defineTool(427, 167, 'text'),
			defineTool(277, 106),
			defineTool(4013, 3220, 'text', 'text'),
			defineTool(3007, 2201, 'choice', 'flag'),
			defineTool(7541, 6330, 'text', 'number', 'text', 'map'),
			defineTool(1623, 619, 'text', 'text', 'text', 'choice', 'choice'),
			defineTool(6179, 4761, 'text', 'label', 'text', 'flag'),
			defineTool(789, 364, 'text', 'text'),
			defineTool(1080, 469, 'text', 'text', 'count'),
			defineTool(861, 334, 'text', 'list', 'list'),
		],
	},

	userContent: 'string',
	resultContent: 'string',
	marksCache: true,

	hasRejectionWorkaround: true,
	remediations: {
		billing_line: `Set ${formatEnvAssignment('CLAUDE_CODE_ATTRIBUTION_HEADER', '0')} for Claude Code.`,
		template_rewrote: `If the server moves later system messages to the top, set ${formatEnvAssignment('CLAUDE_CODE_TOTAL_TOKENS_REMINDER', 'off')} for Claude Code.`,
		output_limit: 'Set CLAUDE_CODE_MAX_OUTPUT_TOKENS to a lower limit for Claude Code.',
		timeout:
			'Raise API_TIMEOUT_MS, CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS and CLAUDE_STREAM_IDLE_TIMEOUT_MS for Claude Code.',
	},

	program: 'claude',
	npmPackage: '@anthropic-ai/claude-code',
	matchesRequest: (header, body) =>
		header('user-agent').startsWith('claude-cli/') ||
		header('x-claude-code-session-id') !== '' ||
		(getStringByPath(body, 'system.0.text') ?? '').startsWith(billingLinePrefix),
	buildSettings: (endpoint, platform) =>
		buildShellSettings({...buildEnvironmentVariables(endpoint), CLAUDE_CODE_ATTRIBUTION_HEADER: '0'}, platform),
	buildRedirection,
};
