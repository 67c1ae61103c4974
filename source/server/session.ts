import {isDeepStrictEqual} from 'node:util';
import type {HttpClient} from '../api/http/http.ts';
import {chatProtocol, completionsPath} from '../api/protocols/chat.ts';
import type {Completion} from '../api/protocols/completion.ts';
import {
	classifyFailure,
	getErrorText,
	isOverContextLength,
	parseContextLengthFromError,
} from '../api/protocols/error-classification.ts';
import {requestCompletion} from '../api/protocols/generate.ts';
import type {Protocol} from '../api/protocols/protocol.ts';
import {getArrayByPath, getByPath} from '../base/json.ts';
import {abbreviateHome} from '../base/platform.ts';
import {getCacheTraits} from '../engines/cache-traits.ts';
import type {Engine, EngineInfo} from '../engines/engine.ts';
import {createEmptyRun} from '../schema/empty.ts';
import {addModelName} from '../schema/response-tally.ts';
import type {Server} from '../schema/server.ts';
import {RequestAuditor} from './audit/request-auditor.ts';
import type {ServerIdentity} from './identify.ts';
import {findRejectedField, type JsonFields, listDroppableFields, omitDroppedFields} from './optional-fields.ts';
import {
	applyRequestTemplate,
	buildOptionalFields,
	type GenerationOptions,
	getPromptRequestTemplate,
	isPlainPrompt,
	type RequestPrompt,
	type RequestSpec,
	writeBody,
} from './request-body.ts';
import {UsageSemantics} from './usage-semantics.ts';

export type {GenerationOptions};

/** The observed behaviour of one of a server's APIs. */
type ObservedApiBehavior = {
	/** Optional fields that the API rejects. For Chat Completions they are stored in `server.dropped_fields` instead. */
	droppedFields: string[];
	/** Fields that an error named, although dropping them did not fix the request. */
	falseRejections: Set<string>;
	usage: UsageSemantics;
};

export type ServerSessionOptions = {
	timeout_s: number;
	extraBody: JsonFields;
	/** Whether to parse histogram buckets, which make up most of a /metrics response and are needed only by a watch. */
	readsBuckets?: boolean;
};

const modelsTimeout_s = 5;

/** A client for one model on one server, with the server properties observed so far. */
export class ServerSession {
	readonly http: HttpClient;
	readonly engine: Engine;
	readonly server: Server;
	/** The model name to send. `server.model` is the display name. */
	readonly model: string;
	/** Total prompt tokens of all successful requests, measured or not. */
	promptTokens = 0;
	/** Whether the model has been observed to emit reasoning. */
	isReasoningModel = false;
	/** The default API. `server.cached_reporting` describes how this API reports cached tokens. */
	protocol: Protocol = chatProtocol;
	readonly #behaviorByProtocol = new Map<Protocol, ObservedApiBehavior>();
	#minRejectedTokens = Number.POSITIVE_INFINITY;
	/** The context length inferred from rejections, which overrides the value that the server reports. */
	#observedContextLength = Number.POSITIVE_INFINITY;
	onServerInfoChange: (serverInfo: Partial<Server>) => void = () => {};

	constructor(
		readonly identity: ServerIdentity,
		readonly options: ServerSessionOptions,
		readonly audit = new RequestAuditor(identity.listing.http.clock),
	) {
		const {engine, listing} = identity;
		this.http = listing.http;
		this.engine = engine;
		this.model = listing.model;
		this.http.redactText.allowModel(listing.model);
		this.server = {
			...createEmptyRun().server,
			url: this.http.address.displayUrl,
			engine: engine.id,
			engine_name: engine.name,
			model: abbreviateHome(this.http.redactText(listing.model)),
			...(abbreviateHome(listing.model) !== listing.model && {model_hides_home: true}),
			proxy: this.http.proxy,
		};
	}

	updateServerInfo(serverInfo: Partial<Server>): void {
		const isOverstated = (serverInfo.window ?? 0) > this.#observedContextLength;
		const changes = Object.entries(isOverstated ? {...serverInfo, window: this.#observedContextLength} : serverInfo)
			.map(
				([key, value]) =>
					[key, typeof value === 'string' ? abbreviateHome(this.http.redactText(value)) : value] as const,
			)
			.filter(([, value]) => value !== null);
		this.setServerInfo(Object.fromEntries(changes));
	}

	/**
	 * Also applies null values and lists, for properties that can become unknown again. The values must already be safe
	 * to display.
	 */
	setServerInfo(serverInfo: Partial<Server>): void {
		const changes = Object.entries(serverInfo).filter(
			([key, value]) => !isDeepStrictEqual(value, this.server[key as keyof Server]),
		);
		if (changes.length === 0) return;
		Object.assign(this.server, Object.fromEntries(changes));
		this.onServerInfoChange(Object.fromEntries(changes));
	}

	async refreshServerInfo(): Promise<void> {
		const serverInfo: EngineInfo = await this.engine.fetchServerInfo(this.identity.listing);
		// A router reports one worker's values, whereas the monitor has already recorded the totals of all replicas.
		if (!this.server.replicas.some(replica => replica.window !== null)) this.updateServerInfo(serverInfo);
	}

	/** Fetches the model list at the user-supplied address, which shows what is currently served there. */
	fetchModelList() {
		const http = this.http.originalClient ?? this.http;
		return http.get(`${http.address.api}/models`, {timeout_s: modelsTimeout_s});
	}

	/** Tokenizes `text` on the server without a chat template; null if there is no tokenize endpoint. */
	async tokenize(text: string): Promise<{count: number; ids: number[]} | null> {
		const path = this.engine.tokenizePath;
		if (!path) return null;
		const {json} = await this.http.post(this.http.address.root + path, {
			model: this.model,
			prompt: text,
			content: text,
		});
		const ids = getArrayByPath(json, 'tokens') as number[];
		const count = Number(getByPath(json, 'count') ?? ids.length);
		return count > 0 ? {count, ids} : null;
	}

	/** Whether a request of `tokens` tokens, including output, fits the known context length. */
	fitsContextLength(tokens: number): boolean {
		return tokens <= (this.server.window ?? tokens) && tokens < this.#minRejectedTokens;
	}

	/** Records a context overflow rejection, so that no other request of that size is sent. */
	recordContextOverflow(completion: Completion, tokens: number): void {
		if (!isOverContextLength(completion)) return;
		this.#minRejectedTokens = Math.min(this.#minRejectedTokens, tokens);
		const {window: contextLength, window_stated} = this.server;
		const reportedLimit = parseContextLengthFromError(completion);
		// If a rejection states no limit, the context length is at most `tokens` - 1.
		const observedLength = reportedLimit ?? (contextLength === null ? null : tokens - 1);
		if (observedLength === null || observedLength >= (contextLength ?? Number.POSITIVE_INFINITY)) return;
		const isFirstRejection = this.#observedContextLength === Number.POSITIVE_INFINITY;
		const statedLength = window_stated ?? (isFirstRejection ? contextLength : null);
		this.#observedContextLength = observedLength;
		this.updateServerInfo({window: observedLength, window_stated: statedLength});
	}

	getUsageSemantics(protocol = this.protocol): UsageSemantics {
		return this.#getApiBehavior(protocol).usage;
	}

	/** The optional fields that this API is known to reject. */
	getDroppedFields(protocol = this.protocol): string[] {
		return protocol === chatProtocol ? this.server.dropped_fields : this.#getApiBehavior(protocol).droppedFields;
	}

	/** The optional fields of this request that have not been dropped yet. */
	getDroppableFields(prompt: RequestPrompt, options: GenerationOptions): string[] {
		const spec = this.#buildRequestSpec(prompt, options);
		const optionalFields = omitDroppedFields(
			spec.protocol,
			buildOptionalFields(spec),
			this.getDroppedFields(spec.protocol),
		);
		const requiredFields = {...spec.options.fields, ...this.options.extraBody};
		return listDroppableFields(spec.protocol, optionalFields).filter(name => !(name in requiredFields));
	}

	/**
	 * Sends one generation request. If the server rejects an optional field by name, retries without that field, with new
	 * timestamps.
	 */
	async sendRequest(prompt: RequestPrompt, options: GenerationOptions): Promise<Completion> {
		if (options.verbatim) return this.sendWithoutFields([], prompt, options);
		const {protocol} = this.#buildRequestSpec(prompt, options);
		const {falseRejections} = this.#getApiBehavior(protocol);
		const optionalFields = this.getDroppableFields(prompt, options);
		const knownDropped = this.getDroppedFields(protocol);
		const rejectedFields: string[] = [];
		const rejections: Completion[] = [];
		let completion = await this.sendWithoutFields(knownDropped, prompt, options);
		while (isRejection(completion) && classifyFailure(completion) === 'rejected') {
			const isCandidate = (name: string) =>
				!rejectedFields.includes(name) && !falseRejections.has(name) && !knownDropped.includes(name);
			const field = findRejectedField(protocol, getErrorText(completion), optionalFields.filter(isCandidate));
			if (!field || !isCandidate(field)) {
				for (const name of rejectedFields) falseRejections.add(name);
				return completion;
			}
			rejectedFields.push(field);
			rejections.push(completion);
			completion = await this.sendWithoutFields([...knownDropped, ...rejectedFields], prompt, options);
		}
		this.audit.markExpected(rejections);
		this.#recordDroppedFields(protocol, rejectedFields);
		return completion;
	}

	async sendWithoutFields(
		droppedFields: string[],
		prompt: RequestPrompt,
		options: GenerationOptions,
	): Promise<Completion> {
		const spec = this.#buildRequestSpec(prompt, options);
		const {protocol} = spec;
		const {stream = true, query = ''} = spec.options;
		const {extraBody} = this.options;
		const timeout_s = Math.min(this.options.timeout_s, options.idleTimeout_s ?? Number.POSITIVE_INFINITY);
		const body = writeBody(spec, droppedFields, extraBody);
		const path = this.http.address.api + (isPlainPrompt(prompt) ? completionsPath : protocol.path) + query;
		const reset = (stream && this.engine.closesAfterStream) || undefined;
		const excludesCachedTokens = this.getUsageSemantics(protocol).excludesCachedTokens ?? false;
		return this.audit.track(async onFirstOutput => {
			const completion = await requestCompletion(this.http, path, body, {
				...spec.options,
				protocol,
				stream,
				reset,
				timeout_s,
				hitsLeftOut: excludesCachedTokens,
				skipsInspection: isPlainPrompt(prompt),
				onFirstOutput() {
					onFirstOutput();
					spec.options.onFirstOutput?.();
				},
			});
			if (completion.outcome === 'ok') this.#recordCompletion(protocol, body, completion);
			const normalizedCompletion = getPromptRequestTemplate(prompt)
				? this.#normalizeAgentCompletion(protocol, options, completion)
				: completion;
			if (completion.outcome === 'ok')
				this.audit.tokenCounts.addCompletion(this.getUsageSemantics(protocol), spec.prompt, body, normalizedCompletion);
			return normalizedCompletion;
		}, timeout_s);
	}

	/**
	 * Normalizes the cached tokens and finish reason of a non-default API. A result records only how Chat Completions
	 * reports cached tokens.
	 */
	#normalizeAgentCompletion(protocol: Protocol, {maxTokens}: GenerationOptions, completion: Completion): Completion {
		if (protocol === this.protocol) return {...completion, api: protocol.id};
		const {usage} = completion;
		const semantics = this.getUsageSemantics(protocol);
		const mayBeConstant =
			this.server.cached_reporting === null || getCacheTraits(this.engine.id).constantZeroOn === protocol.id;
		let {cached} = usage;
		if (cached === 0 && mayBeConstant && !semantics.hasHit) cached = null;
		else if (semantics.reporting === 'hits_only' && !semantics.excludesCachedTokens && usage.prompt !== null)
			cached ??= 0;
		// Some servers report a normal stop for a response that reached its output limit.
		const finishReason =
			completion.finishReason === 'stop' && (usage.output ?? 0) >= maxTokens ? 'length' : completion.finishReason;
		return {...completion, api: protocol.id, finishReason, usage: {...usage, cached}};
	}

	/** Records a response that reported no cached tokens although `tokens` of its prompt were certainly cached. */
	recordUnreportedHit(tokens: number, protocol = this.protocol): void {
		this.getUsageSemantics(protocol).recordUnreportedHit(tokens);
		this.updateServerInfo({cached_reporting: this.getUsageSemantics().reporting});
	}

	#buildRequestSpec(originalPrompt: RequestPrompt, originalOptions: GenerationOptions): RequestSpec {
		const {prompt, options} = applyRequestTemplate(originalPrompt, originalOptions);
		const protocol = isPlainPrompt(prompt) ? chatProtocol : (options.protocol ?? this.protocol);
		return {engine: this.engine, model: this.model, protocol, prompt, options};
	}

	#getApiBehavior(protocol: Protocol): ObservedApiBehavior {
		const behavior = this.#behaviorByProtocol.getOrInsertComputed(protocol, () => ({
			droppedFields: [],
			falseRejections: new Set(),
			usage: new UsageSemantics(),
		}));
		return behavior;
	}

	#recordDroppedFields(protocol: Protocol, names: string[]): void {
		const knownDropped = this.getDroppedFields(protocol);
		const droppedFields = [...new Set([...knownDropped, ...names])];
		if (droppedFields.length === knownDropped.length) return;
		if (protocol === chatProtocol) this.updateServerInfo({dropped_fields: droppedFields});
		else this.#getApiBehavior(protocol).droppedFields = droppedFields;
	}

	#recordCompletion(protocol: Protocol, body: string | Buffer, completion: Completion): void {
		const {usage, hasReasoning, content} = completion;
		const semantics = this.getUsageSemantics(protocol);
		addModelName(this.audit, {api: protocol.id, response_model: completion.model}, this.server.model);
		this.promptTokens += usage.prompt ?? 0;
		this.isReasoningModel ||= hasReasoning || content.trimStart().startsWith('<think');
		semantics.recordCompletion(body, completion);
		const hasHit = Boolean(usage.cached) || (usage.cached === null && semantics.excludesCachedTokens === true);
		this.updateServerInfo({cached_reporting: this.getUsageSemantics().reporting, prefix_caching: hasHit || null});
	}
}

export const isRejection = ({status}: Completion): boolean => status === 400 || status === 422;
