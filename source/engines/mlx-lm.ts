import type {IncomingHttpHeaders} from 'node:http';
import type {HttpClient} from '../api/http/http.ts';
import {UserError} from '../base/errors.ts';
import {getStringByPath, isObject} from '../base/json.ts';
import type {Engine} from './engine.ts';
import {openai} from './openai.ts';

/** The `/v1/models` response, before a model is selected. */
export type ModelList = {http: HttpClient; headers: IncomingHttpHeaders; entries: unknown[]};

/** Alias for the model that the server was started with, including its adapter, which any other model name omits. */
const defaultModel = 'default_model';

const maxNamesShown = 12;

const getModelId = (entry: unknown) => getStringByPath(entry, 'id') ?? '';

/**
 * mlx-lm does not identify itself, but no other server combines these CORS headers with such minimal entries. A proxy
 * may replace the `server` header.
 */
export function isMlxList({headers, entries}: ModelList): boolean {
	const hasWildcardCors =
		headers['access-control-allow-methods'] === '*' && headers['access-control-allow-headers'] === '*';
	const isMinimalEntry = (entry: unknown) => isObject(entry) && Object.keys(entry).join() === 'id,object,created';
	return (
		hasWildcardCors &&
		entries.every(isMinimalEntry) &&
		(entries.length > 0 || String(headers.server).startsWith('BaseHTTP/'))
	);
}

/**
 * mlx-lm lists all models in the Hugging Face cache, loaded or not. A directory is listed only if the server was
 * started with it.
 */
const findModelDirectory = (entries: unknown[]) => entries.map(getModelId).find(id => id.startsWith('/')) ?? null;

/**
 * Selects the model name to request. Requesting any model but the loaded one unloads it and then loads or downloads the
 * other, so names are never guessed or probed.
 */
export function chooseMlxModel(
	{http, entries}: ModelList,
	requestedModel: string | undefined,
	acceptsAnyModel: boolean,
) {
	const modelDirectory = findModelDirectory(entries);
	const isDefaultModel =
		requestedModel === undefined
			? acceptsAnyModel || modelDirectory !== null
			: [defaultModel, modelDirectory].includes(requestedModel);
	if (isDefaultModel) return {model: defaultModel, entry: undefined};
	const entry = entries.find(entry => getModelId(entry) === requestedModel);
	if (entry) return {model: getModelId(entry), entry};

	const cause =
		requestedModel === undefined
			? 'is mlx-lm, which does not say which model it has loaded'
			: `is mlx-lm, and does not list "${requestedModel}". Asking for it would unload the present model and start a download`;
	const cachedModels = entries.map(getModelId).filter(id => id !== modelDirectory);
	const names = cachedModels.slice(0, maxNamesShown).map(id => http.redactText(id, 120));
	const alternativesText = names.length > 0 ? `, or one that it is to load from its disk: ${names.join(', ')}` : '.';
	throw new UserError(
		`${http.address.displayUrl} ${cause}.`,
		'input',
		`Give --model ${defaultModel} for the model that it was started with${alternativesText}`,
	);
}

export const mlxLm: Engine = {
	id: 'mlx-lm',
	name: 'mlx-lm',
	ports: [8080],
	matchesServer: isMlxList,
	// mlx-lm enforces no context length: it accepts a prompt of any length, even beyond the model's trained length.
	fetchServerInfo: async ({model, entries}) => ({
		model_detail: model === defaultModel ? findModelDirectory(entries) : null,
	}),
	fields: {
		forced: {},
		streamed: {stream_options: {include_usage: true}},
		thinking: openai.fields.thinking,
	},
	tokenizePath: null,
	closesAfterStream: true,
	advice: {
		...openai.advice,
		enableCache: 'Raise --prompt-cache-size, and --prompt-cache-bytes if it is set.',
		reportCache: 'Update mlx-lm: release 0.32 reports cached tokens.',
		enableMetrics: 'mlx-lm has no metrics; turnscope run needs none.',
		growPool: 'raise --prompt-cache-size, and --prompt-cache-bytes if it is set',
		growSlots: 'raise --decode-concurrency, and drop --kv-bits and --draft-model, which allow one request at a time',
		growWindow: 'Use a model with a longer context',
		shortenStalls: 'lower --prefill-step-size or --prompt-concurrency',
		speedPrefill: 'raise --prefill-step-size, or use a smaller model',
		speedDecode: 'use a model with fewer bits or fewer active parameters',
		keepTogether:
			'Keep each conversation on one mlx-lm server: make the load balancer sticky, by a session header or by client.',
		forceOutput: 'mlx-lm cannot force an output length.',
		stopForcing: '',
		toolParser:
			'Use a model whose chat template mlx-lm has a tool parser for, or set tool_parser_type in its tokenizer_config.json.',
		template: "Check the model's quantisation and --kv-bits, or give another template with --chat-template.",
	},
};
