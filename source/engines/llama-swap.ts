import type {HttpClient} from '../api/http/http.ts';
import {getArrayByPath, getStringByPath} from '../base/json.ts';
import type {DetectedEngine, Engine, ModelListing} from './engine.ts';
import {retryOn429, skipIfUnloaded} from './http-middleware.ts';
import {findEntryByName, getModelEntries} from './model-list.ts';
import {notLoadedAdvice, openai} from './openai.ts';

/** Finds the model's entry among the loaded models. The entry's command line may contain API keys. */
async function findRunningEntry(http: HttpClient, id: string): Promise<unknown> {
	const {json} = await http.get(`${http.address.root}/running`);
	return getArrayByPath(json, 'running').find(
		candidate => getStringByPath(candidate, 'model') === id && getStringByPath(candidate, 'state') === 'ready',
	);
}

/** Chat requests go to llama-swap, as an agent's do; all other requests go to the upstream engine. */
function createUpstreamHttp({http, mayLoadModel}: ModelListing, id: string): HttpClient {
	const root = `${http.address.root}/upstream/${id.split('/').map(encodeURIComponent).join('/')}`;
	const isUpstream = (path: string) => path.startsWith(`${root}/`);
	const upstream = retryOn429({...http, address: {...http.address, root}});
	// Any request under /upstream loads its model and unloads the model that other clients are using.
	return mayLoadModel
		? upstream
		: skipIfUnloaded(upstream, isUpstream, async () => Boolean(await findRunningEntry(http, id)));
}

function wrapInLlamaSwap(engine: Engine, isLoaded: boolean): Engine {
	const isKnown = engine.id !== openai.id;
	return {
		...engine,
		id: isKnown ? engine.id : llamaSwap.id,
		name: isKnown ? `${llamaSwap.name} + ${engine.name}` : llamaSwap.name,
		advice: {
			...engine.advice,
			...(!isLoaded && {enableMetrics: notLoadedAdvice}),
			liftRateLimit: "Raise llama-swap's concurrencyLimit for this model, which is 10 by default.",
			growSlots: `raise llama-swap's concurrencyLimit (10 by default) if requests get HTTP 429, or else ${engine.advice.growSlots}`,
		},
	};
}

async function specializeForServer(
	listing: ModelListing,
	detectUpstream: (listing: ModelListing) => Promise<DetectedEngine>,
): Promise<DetectedEngine> {
	const id =
		getStringByPath(listing.entry, 'meta.llamaswap.modelID') ?? getStringByPath(listing.entry, 'id') ?? listing.model;
	const runningEntry = await findRunningEntry(listing.http, id);
	const http = createUpstreamHttp(listing, id);
	const response = await http.get(`${http.address.root}/v1/models`);
	const entries = getModelEntries(response.json);
	const entry = findEntryByName(entries, id) ?? (entries.length === 1 ? entries[0] : undefined);
	const isLoaded = listing.mayLoadModel || runningEntry !== undefined;
	// A peer's model may be served by a second llama-swap.
	if (entry === undefined || getStringByPath(entry, 'owned_by') === llamaSwap.id) {
		return {engine: wrapInLlamaSwap(openai, isLoaded), listing: {...listing, http}};
	}
	const command = getStringByPath(runningEntry, 'cmd')?.split(/\s+/) ?? [];
	const upstreamEngine = await detectUpstream({...listing, http, headers: response.headers, entry, entries, command});
	return {engine: wrapInLlamaSwap(upstreamEngine.engine, isLoaded), listing: upstreamEngine.listing};
}

/** A proxy that starts an engine on demand for the requested model. */
export const llamaSwap: Engine = {
	...openai,
	id: 'llama-swap',
	name: 'llama-swap',
	ports: [8080],
	matchesServer: ({entry}) => getStringByPath(entry, 'owned_by') === 'llama-swap',
	needsLoading: () => true,
	specializeForServer,
};
