import {UserError} from '../base/errors.ts';
import {getByPath, getStringByPath} from '../base/json.ts';
import {findEntryByName, getModelEntries, isUnloadedEntry} from '../engines/model-list.ts';
import type {Server} from '../schema/server.ts';
import {listServerDifferences} from './analysis/server-change.ts';
import {outageFailureThreshold} from './endpoint-scraper.ts';
import {identifyServer} from './identify.ts';
import {MetricsMonitor} from './monitor.ts';
import type {FailedScrape} from './scrape.ts';
import {ServerSession} from './session.ts';

/** Model list polling interval. For a server without metrics, the model list is the only sign of a replacement. */
const listPollInterval_s = 5;

/**
 * Consecutive identical model lists that confirm a replacement. A load balancer in front of different servers
 * alternates their lists.
 */
const requiredIdenticalListings = 8;

/** Fields of a model entry that stay constant while the model is served. */
const stableFields = ['id', 'owned_by', 'root', 'max_model_len', 'context_length', 'meta', 'status.value'];

/** The state of the metrics endpoint and of the model list endpoint. */
export type Reachability = {scrapeFailure: FailedScrape | null; lastListResponse_s: number; isListDown: boolean};

type ModelListResponse = Awaited<ReturnType<ServerSession['fetchModelList']>>;

type ModelListSnapshot = {entries: unknown[]; signature: string};

function parseModelListSnapshot({json, headers}: ModelListResponse): ModelListSnapshot | null {
	const entries = getModelEntries(json);
	if (entries.length === 0) return null;
	const entrySignatures = entries.map(entry => JSON.stringify(stableFields.map(field => getByPath(entry, field))));
	return {entries, signature: [headers.server, ...entrySignatures.sort()].join('\n')};
}

const joinModelIds = ({entries}: ModelListSnapshot) => entries.map(entry => getStringByPath(entry, 'id')).join();

/** Replicas are added, removed and upgraded individually, which does not count as replacing the server. */
const omitWorkerProperties = (server: Server): Server =>
	server.replicas.length === 0
		? server
		: {...server, version: null, model_detail: null, window: null, slots: null, pool_tokens: null};

/** Keeps a monitor attached to whichever server responds at an address. Sends no generation request. */
export class ServerChangeDetector {
	#listing: ModelListSnapshot | null = null;
	#lastPoll_s: number;
	/** The server had an outage or its metrics changed, so it may be a different server with the same model list. */
	#mayHaveChanged = false;
	#pendingPoll: Promise<void> | null = null;
	#lastResponse_s: number;
	#consecutiveFailures = 0;

	/** `requestedModel` is the value of --model. */
	constructor(
		public monitor: MetricsMonitor,
		readonly requestedModel: string | undefined,
		readonly onReplaced: (monitor: MetricsMonitor) => void,
	) {
		this.#lastPoll_s = monitor.clock.now();
		this.#lastResponse_s = this.#lastPoll_s;
		this.#attachMonitor(monitor);
		this.#pendingPoll = this.#readListing().then(listing => {
			this.#listing = listing;
			this.#pendingPoll = null;
		});
	}

	pollIfDue(): void {
		this.monitor.sampleIfOlderThan(0.5);
		if (this.monitor.clock.now() - this.#lastPoll_s >= listPollInterval_s) this.#pollListing();
	}

	get reachability(): Reachability {
		return {
			scrapeFailure: this.monitor.failure,
			lastListResponse_s: this.#lastResponse_s,
			isListDown: this.#consecutiveFailures >= outageFailureThreshold,
		};
	}

	async #readListing(): Promise<ModelListSnapshot | null> {
		const {session, clock} = this.monitor;
		const response = await session.fetchModelList();
		// A proxy returns a 5xx status when its upstream engine is down.
		if (response.status !== null && response.status < 500) {
			this.#lastResponse_s = clock.now();
			this.#consecutiveFailures = 0;
		} else if (!session.http.signal.aborted) this.#consecutiveFailures++;
		return parseModelListSnapshot(response);
	}

	#attachMonitor(monitor: MetricsMonitor): void {
		this.monitor = monitor;
		monitor.isReplaced = async () => {
			// A poll in progress may have started before the change.
			await this.#pendingPoll;
			this.#mayHaveChanged = true;
			if (this.monitor === monitor) await this.#pollListing();
			return this.monitor !== monitor;
		};
	}

	#pollListing(): Promise<void> {
		this.#pendingPoll ??= this.#checkForChange().finally(() => {
			this.#lastPoll_s = this.monitor.clock.now();
			this.#pendingPoll = null;
		});
		return this.#pendingPoll;
	}

	async #checkForChange(): Promise<void> {
		const {http, server} = this.monitor.session;
		const listing = await this.#readListing();
		if (listing && listing.signature === this.#listing?.signature && !this.#mayHaveChanged) return;
		this.#mayHaveChanged = true;
		const candidate = listing && (await this.#openMonitor(listing));
		if (!listing || !candidate || http.signal.aborted) return;
		const isDifferentServer =
			listServerDifferences({from: omitWorkerProperties(server), to: candidate.session.server}).length > 0;
		if (isDifferentServer && !(await this.#isListingStable(listing))) return;
		this.#listing = listing;
		this.#mayHaveChanged = false;
		if (isDifferentServer) {
			this.#attachMonitor(candidate);
			this.onReplaced(candidate);
			return;
		}
		if (server.replicas.length > 0) return;
		// A server reports more properties once the model is loaded.
		const {version, model_detail, window: contextLength, slots, pool_tokens, pool_source} = candidate.session.server;
		const kvCacheInfo = server.metrics_mixed ? {} : {pool_tokens, pool_source};
		this.monitor.session.updateServerInfo({version, model_detail, window: contextLength, slots, ...kvCacheInfo});
	}

	async #isListingStable({signature}: ModelListSnapshot): Promise<boolean> {
		for (let attempt = 1; attempt < requiredIdenticalListings; attempt++) {
			if ((await this.#readListing())?.signature !== signature) return false;
		}
		return true;
	}

	/**
	 * Selects the model to watch: the requested one, else the current one, else any. Returns null while it is not loaded.
	 */
	#selectModel(listing: ModelListSnapshot): string | null {
		const {entries} = listing;
		const {model} = this.monitor.session;
		// A name that a gateway passes through is not in its list, and stays valid while the list is unchanged.
		const isUnlisted =
			!findEntryByName(entries, model) && joinModelIds(listing) === joinModelIds(this.#listing ?? listing);
		if (isUnlisted) return model;
		const requestedEntry =
			this.requestedModel === undefined ? undefined : findEntryByName(entries, this.requestedModel);
		const candidates = requestedEntry ? [requestedEntry] : [findEntryByName(entries, model), ...entries];
		const selectedEntry = candidates.find(entry => entry !== undefined && !isUnloadedEntry(entry));
		return getStringByPath(selectedEntry, 'id');
	}

	/** Opens a monitor on the current server; null while the server is not ready. */
	async #openMonitor(listing: ModelListSnapshot): Promise<MetricsMonitor | null> {
		const {session: previousSession, addresses} = this.monitor;
		const model = this.#selectModel(listing);
		if (model === null) return null;
		try {
			const session = new ServerSession(await identifyServer(previousSession.http, model), previousSession.options);
			await session.refreshServerInfo();
			const monitor = new MetricsMonitor(session, addresses);
			await monitor.sample();
			return monitor;
		} catch (error) {
			if (error instanceof UserError) return null;
			throw error;
		}
	}
}
