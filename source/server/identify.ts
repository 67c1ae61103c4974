import type {HttpClient, HttpResponse} from '../api/http/http.ts';
import {extractErrorMessage} from '../api/http/transport-errors.ts';
import {UserError} from '../base/errors.ts';
import {formatTruncatedList} from '../base/format-list.ts';
import {getByPath, getStringByPath} from '../base/json.ts';
import {formatSuggestion} from '../base/suggest.ts';
import {chooseEngineSpecificModel, detectEngine, specializeEngine} from '../engines/all-engines.ts';
import type {DetectedEngine, ModelListing} from '../engines/engine.ts';
import {findEntryByName, getModelEntries, isLoaded} from '../engines/model-list.ts';
import {ServerUnavailableError, throwIfUnreachable} from './fatal-errors.ts';
import {loadModel, type ModelProbeOptions, probeModelName} from './model-probe.ts';

/** `listing.http` addresses the engine itself, even behind a proxy that serves it under another path. */
export type ServerIdentity = DetectedEngine & {simulated: boolean};

type ModelChoice = {model: string; entry: unknown};

const maxNamesShown = 12;

/** A router may forward the request to a dead worker, and a retry to another worker. */
const maxListRetries = 4;

const getModelId = (entry: unknown) => getStringByPath(entry, 'id') ?? '';

const getDisplayNames = (http: HttpClient, entries: unknown[]) =>
	entries.map(entry => http.redactText(getModelId(entry), 120));

const formatNameList = (names: string[]) => formatTruncatedList(names, maxNamesShown);

function chooseDefaultModel(http: HttpClient, entries: unknown[], acceptsAnyModel: boolean): ModelChoice {
	if (entries.length > 1 && !acceptsAnyModel) {
		const names = formatNameList(getDisplayNames(http, entries));
		throw new UserError(`${http.address.displayUrl} serves several models. Choose one with --model: ${names}`);
	}
	const entry = entries.find(isLoaded) ?? entries[0];
	return {model: getModelId(entry), entry};
}

async function resolveRequestedModel(
	http: HttpClient,
	entries: unknown[],
	requestedModel: string,
	probeOptions: ModelProbeOptions | undefined,
): Promise<ModelChoice> {
	// A name without a tag implies `:latest`.
	for (const model of [requestedModel, `${requestedModel}:latest`]) {
		const entry = findEntryByName(entries, model);
		// An alias may apply its own request settings, but metrics are labeled only with the model's ID.
		if (entry) return {model: probeOptions ? model : getModelId(entry), entry};
	}
	// A gateway lists pass-through models with a wildcard.
	if (entries.length === 0 || entries.some(entry => getModelId(entry).includes('*')))
		return {model: requestedModel, entry: undefined};
	const response = probeOptions && (await probeModelName(http, requestedModel, probeOptions));
	if (response) {
		// If the response names no listed model, the other entries' `owned_by` still identifies the engine.
		const entry = findEntryByName(entries, getStringByPath(response.json, 'model')) ?? {
			owned_by: getStringByPath(entries[0], 'owned_by'),
		};
		return {model: requestedModel, entry};
	}
	const names = getDisplayNames(http, entries);
	throw new UserError(
		`${http.address.displayUrl} has no model "${requestedModel}".${formatSuggestion(requestedModel, names)}`,
		'input',
		`Give --model one that it serves: ${formatNameList(names)}`,
	);
}

/** Some servers, such as LM Studio, answer an unknown path with status 200 and an error message. */
function findErrorInBody(http: HttpClient, {status, json, text}: HttpResponse): string | null {
	const hasErrorField = ['error', 'message', 'detail'].some(field => getByPath(json, field));
	const isPlainText = json === undefined && /^\s*[^\s<]/.test(text);
	return hasErrorField || isPlainText
		? http.redactText(`HTTP ${status}: ${extractErrorMessage(json ?? text.trim())}`)
		: null;
}

async function listModels(http: HttpClient, requestedModel: string | undefined) {
	const {api, displayUrl} = http.address;
	let response = await http.get(`${api}/models`);
	for (let retry = 0; retry < maxListRetries && response.status === 500; retry++)
		response = await http.get(`${api}/models`);
	throwIfUnreachable(http, response);
	const entries = getModelEntries(response.json);
	const isNotReady = [502, 503, 504].includes(response.status ?? 0);
	if (entries.length > 0 || (requestedModel !== undefined && !isNotReady)) return {entries, headers: response.headers};
	const {url, key, isFirstServer} = http.flags;
	// A gateway may respond to a missing or wrong API key with HTTP 400 or 500.
	const suspectFlags = response.ok || response.status === 404 ? url : `${url} and ${key}`;
	const remediation = isNotReady
		? 'If it is still loading, try again, or use check --wait 300.'
		: `Check ${suspectFlags}${isFirstServer ? ', or name one with --model' : ''}.`;
	const error = response.error ?? findErrorInBody(http, response);
	throw new ServerUnavailableError(`${displayUrl} lists no model${error ? ` (${error})` : ''}.`, remediation);
}

/**
 * Determines the model to request and the engine that serves it. `acceptsAnyModel` picks one of several models if none
 * is requested. Without `probeOptions`, no request generates text or loads a model, here or through the identity's
 * `http`.
 */
export async function identifyServer(
	server: HttpClient,
	requestedModel: string | undefined,
	acceptsAnyModel = false,
	probeOptions?: ModelProbeOptions,
): Promise<ServerIdentity> {
	const http = server.originalClient ?? server;
	const {entries, headers} = await listModels(http, requestedModel);
	const {model, entry} =
		chooseEngineSpecificModel({http, headers, entries}, requestedModel, acceptsAnyModel) ??
		(requestedModel === undefined
			? chooseDefaultModel(http, entries, acceptsAnyModel)
			: await resolveRequestedModel(http, entries, requestedModel, probeOptions));
	const listing: ModelListing = {http, headers, entry, entries, model, mayLoadModel: probeOptions !== undefined};
	const engine = await detectEngine(listing);
	if (probeOptions && engine.needsLoading?.(listing)) {
		await loadModel(http, model, probeOptions);
		// The list says more of a model that is loaded.
		listing.entry = findEntryByName((await listModels(http, model)).entries, model) ?? entry;
	}
	const simulated = 'x-turnscope-simulated' in headers || getStringByPath(entry, 'owned_by') === 'turnscope';
	const detected = await specializeEngine(engine, listing);
	return {
		engine: detected.engine,
		listing: {...detected.listing, http: {...detected.listing.http, originalClient: http}},
		simulated,
	};
}
