import type {IncomingHttpHeaders} from 'node:http';
import type {HttpClient} from '../api/http/http.ts';
import type {ProtocolId} from '../api/protocols/protocol.ts';
import type {Advice, Server} from '../schema/server.ts';
import type {ServerMetrics} from '../schema/telemetry.ts';
import type {MetricView} from './metric-view.ts';

/** The `/v1/models` response: its headers, its entries and the entry of the model under test, all unvalidated. */
export type ModelListing = {
	http: HttpClient;
	headers: IncomingHttpHeaders;
	entries: unknown[];
	entry: unknown;
	model: string;
	/** True if the run sends requests and so loads its model anyway. A watch-only run must never load a model. */
	mayLoadModel: boolean;
	/** The engine's command-line arguments, if reported by the proxy that started it. They may contain API keys. */
	command?: string[];
};

export type DetectedEngine = {engine: Engine; listing: ModelListing};

/**
 * Server properties that an engine reports. Only the named fields are copied, since some servers' reports contain their
 * API keys.
 */
export type EngineInfo = Partial<
	Pick<
		Server,
		| 'version'
		| 'model_detail'
		| 'cpu_share'
		| 'window'
		| 'pool_tokens'
		| 'pool_source'
		| 'block_size'
		| 'slots'
		| 'prefix_caching'
	>
>;

/** An upstream server as listed by a router. `model` is the model name that it serves. */
export type RouterWorker = {url: string; model: string; isDown: boolean};

export type Engine = {
	id: string;
	name: string;
	/** Default listening ports. */
	ports: number[];
	matchesServer(listing: ModelListing): boolean | Promise<boolean>;
	/** Whether the engine reports little about this model until a request has loaded it. */
	needsLoading?(listing: ModelListing): boolean;
	/** Adapts paths and advice to one server. A proxy passes its upstream listing to `detectUpstream`. */
	specializeForServer?(
		listing: ModelListing,
		detectUpstream: (listing: ModelListing) => Promise<DetectedEngine>,
	): Promise<DetectedEngine>;
	fetchServerInfo(listing: ModelListing): Promise<EngineInfo>;
	/** For a router: lists the model's replicas. Empty if the router does not report them. */
	listWorkers?(listing: ModelListing): Promise<RouterWorker[]>;
	/** Optional request fields. A field that the server rejects is dropped, and the result records that. */
	fields: {
		/** Fields that force generation up to `max_tokens`. */
		forced: Record<string, unknown>;
		/** Fields that request usage at the end of a stream and, if supported, on every chunk. */
		streamed: Record<string, unknown>;
		thinking(isEnabled: boolean): Record<string, unknown>;
	};
	/**
	 * Fields that force generation up to the output limit on other APIs, if supported. `fields` applies to Chat
	 * Completions.
	 */
	forceOutput?: Partial<Record<ProtocolId, (maxTokens: number) => Record<string, unknown>>>;
	tokenizePath: string | null;
	/** The engine closes the connection after a stream, regardless of its response headers. */
	closesAfterStream?: boolean;
	metrics?:
		| undefined
		| {
				path: string;
				prefix: string;
				extractSample(metrics: MetricView): Partial<ServerMetrics>;
				extractServerInfo?(metrics: MetricView): EngineInfo;
				/** Returns advice that depends on the server's current settings. */
				deriveAdvice?(metrics: MetricView): Partial<Advice>;
		  };
	/** Reads the server load without a metrics endpoint. */
	readLoad?(http: HttpClient): Promise<Partial<ServerMetrics> | null>;
	advice: Advice;
};

/** Adds to a flag that quantizes the KV cache how to measure its effect on the output. */
export const withDriftHint = (flag: string): string => `${flag} (check shows the drift)`;

export const withAdvice = (engine: Engine, advice: Partial<Advice>): Engine => ({
	...engine,
	advice: {...engine.advice, ...advice},
});

/** Joins the non-empty `parts` into a `model_detail` string. */
export const formatModelDetail = (parts: (string | null | false)[]): string | null =>
	parts.filter(Boolean).join(', ') || null;
