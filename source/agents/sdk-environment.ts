// The variables from which the usual SDKs read a base URL and its credentials.

import {join} from 'node:path';
import {
	apiKeyVariable,
	type Environment,
	placeholderKey,
	type RedirectionContext,
	readDotenv,
	redirectUrl,
} from './endpoint-config.ts';

type SdkVariables = {
	/** In order of precedence. */
	baseUrlNames: string[];
	apiPath: string;
	/** The server that the credentials belong to when no base URL is set. */
	defaultUrl: string;
	/** Always set, or the program would fall back to a key in a `.env` file or to a saved login. */
	keyNames: string[];
	otherCredentialNames: string[];
};

export const openaiVariables: SdkVariables = {
	baseUrlNames: ['OPENAI_BASE_URL', 'OPENAI_API_BASE'],
	apiPath: '/v1',
	defaultUrl: 'https://api.openai.com/v1',
	keyNames: ['OPENAI_API_KEY'],
	otherCredentialNames: [
		'OPENAI_ADMIN_KEY',
		'OPENAI_CUSTOM_HEADERS',
		'OPENAI_ORG_ID',
		'OPENAI_ORGANIZATION',
		'OPENAI_PROJECT_ID',
		'AIDER_OPENAI_API_KEY',
		'CODEX_API_KEY',
	],
};

const anthropicVariables: SdkVariables = {
	baseUrlNames: ['ANTHROPIC_BASE_URL'],
	apiPath: '',
	defaultUrl: 'https://api.anthropic.com',
	keyNames: ['ANTHROPIC_API_KEY', 'ANTHROPIC_AUTH_TOKEN'],
	otherCredentialNames: ['ANTHROPIC_CUSTOM_HEADERS', 'CLAUDE_CODE_OAUTH_TOKEN', 'AIDER_ANTHROPIC_API_KEY'],
};

const ollamaVariables: SdkVariables = {
	baseUrlNames: ['OLLAMA_HOST', 'OLLAMA_API_BASE'],
	apiPath: '',
	defaultUrl: 'https://ollama.com',
	keyNames: [],
	otherCredentialNames: ['OLLAMA_API_KEY'],
};

type LaunchContext = Pick<RedirectionContext, 'url' | 'serverUrl' | 'env' | 'cwd'>;

export type SdkRedirection = {
	/** Variables to set. `undefined` removes one. */
	env: Environment;
	/** The names of the variables whose values belong to another server. */
	withheldVariables: string[];
};

/** Points one SDK at the tap. A credential is kept only if the base URL that it was set with is the server's. */
export function redirectSdk(sdk: SdkVariables, context: LaunchContext): SdkRedirection {
	const dotenv = readDotenv(join(context.cwd, '.env'));
	const findBaseUrl = (source: Environment) => sdk.baseUrlNames.map(name => source[name]).find(Boolean);
	const isServer = (url = sdk.defaultUrl) => redirectUrl(url.includes('://') ? url : `http://${url}`, context) !== null;
	const serverSources = [
		isServer(findBaseUrl(context.env)) ? context.env : {},
		isServer(findBaseUrl(dotenv) ?? findBaseUrl(context.env)) ? dotenv : {},
	];
	const findServerValue = (name: string) => serverSources.map(source => source[name]).find(Boolean);
	const hasServerKey = sdk.keyNames.some(findServerValue);

	const env: Environment = Object.fromEntries(sdk.baseUrlNames.map(name => [name, context.url + sdk.apiPath]));
	const withheldVariables: string[] = [];
	for (const name of [...sdk.keyNames, ...sdk.otherCredentialNames]) {
		const serverValue = findServerValue(name);
		if (!serverValue && (context.env[name] || dotenv[name])) withheldVariables.push(name);
		if (serverValue) env[name] = serverValue;
		else if (sdk.keyNames.includes(name) && !hasServerKey) env[name] = context.env[apiKeyVariable] || placeholderKey;
		// An empty value keeps a dotenv loader from setting the variable.
		else env[name] = dotenv[name] ? '' : undefined;
	}
	return {env, withheldVariables};
}

/** Points every SDK at the tap, for a program that is not a known agent. */
export function redirectAllSdks(context: LaunchContext): SdkRedirection {
	const redirections = [openaiVariables, anthropicVariables, ollamaVariables].map(sdk => redirectSdk(sdk, context));
	return {
		env: Object.assign({}, ...redirections.map(({env}) => env)),
		withheldVariables: redirections.flatMap(({withheldVariables}) => withheldVariables),
	};
}
