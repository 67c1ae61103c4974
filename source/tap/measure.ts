import {setImmediate} from 'node:timers/promises';
import {identifySender} from '../agents/identify.ts';
import type {AgentId} from '../agents/names.ts';
import type {Redactor} from '../api/http/secrets.ts';
import {findProtocolByPath} from '../api/protocols/all-protocols.ts';
import type {Completion} from '../api/protocols/completion.ts';
import {sanitizeModelName} from '../api/protocols/model-name.ts';
import type {ParsedRequest, Protocol} from '../api/protocols/protocol.ts';
import type {Clock} from '../base/clock.ts';
import {parseObject} from '../base/json.ts';
import type {DiffExcerpt} from '../base/text-diff.ts';
import type {TapRecord} from '../schema/records.ts';
import type {RequestRecord} from '../schema/request.ts';
import type {InFlightTapRequest, UnmeasuredReason} from '../schema/tap.ts';
import type {RequestChecks} from '../schema/tap-checks.ts';
import {createBodyStore, type StoredBody} from './body-store.ts';
import {checkContent} from './checks/content.ts';
import {createPromptChecker} from './checks/prompts.ts';
import type {RequestLoad} from './checks/request-load.ts';
import {TimingMonitor} from './checks/timing-monitor.ts';
import {createMissAnalyzer, type MissAnalysis} from './misses/analyzer.ts';
import {describeMiss, getMissFix} from './misses/fixes.ts';
import {createCaptureCollector, type FinishedCapture} from './proxy/collect.ts';
import {captureLimits} from './proxy/limits.ts';
import {parseCapture} from './proxy/parse-capture.ts';
import type {TapUpstreamServer} from './server.ts';

export type CaptureMeasurerOptions = {
	server: TapUpstreamServer;
	clock: Clock;
	censor: Redactor;
	/** Receives the HTTP status of each response. The request is parsed after the promise resolves. */
	onResponseStatus(status: number | null): Promise<void>;
	/** Builds the fields common to every request record. */
	buildRequestRecord(completion: Completion): RequestRecord;
	/** `excerpt` is user text: it is for display only and must never be written to a file. */
	onRecord(record: TapRecord, excerpt?: DiffExcerpt | null): void;
};

type RequestMetadata = {t_s: number; agent: AgentId | null; model: string; api: Protocol['id']};

/** `concurrency` is the number of in-flight requests when this request started, including itself. */
type StartedRequest = {body: StoredBody; concurrency: number};

const timeoutMessage = 'no output until the client disconnected';

type CheckedRequest = {
	request: ParsedRequest;
	completion: Completion;
	api: Protocol['id'];
	body: StoredBody;
	load: RequestLoad;
};

const emptyBuffer = Buffer.alloc(0);

/** The approximate heap use of a queued copy, apart from its request and response bodies. */
const queuedCopyOverheadBytes = 2048;

/**
 * `cachedTokens` comes from the miss analyzer, which distinguishes a meaningless zero from an omitted field that means
 * zero.
 */
function buildCacheHitFields({prompt_tokens}: RequestRecord, cachedTokens: number | null): Partial<RequestRecord> {
	if (cachedTokens === null || !prompt_tokens) return {cached_tokens: null, hit_rate: null, hit_source: null};
	return {cached_tokens: cachedTokens, hit_rate: cachedTokens / prompt_tokens, hit_source: 'usage'};
}

/** Converts the traffic captured by the reverse proxy into records, in order of request completion. */
export function createCaptureMeasurer({
	server,
	clock,
	censor: redactText,
	onResponseStatus,
	buildRequestRecord,
	onRecord,
}: CaptureMeasurerOptions) {
	const serverInfo = {...server.info};
	const explainer = createMissAnalyzer({server: serverInfo, render: server.render, clock});
	server.onCacheCleared = explainer.invalidateCachedPrompts;
	const timing = new TimingMonitor();
	const checkPrompt = createPromptChecker(clock, () => server.advice);
	server.onReplaced = () => {
		explainer.resetServerState();
		timing.resetBaselines();
	};
	const protocolsExcludingCachedTokens = new Set<Protocol | undefined>();
	const storeBody = createBodyStore();
	const startedRequests = new Map<number, StartedRequest>();
	// Two queues, because a miss may wait for the engine to render its prompts. Later captures are parsed meanwhile but
	// recorded after it.
	let parseQueue = Promise.resolve();
	let recordQueue = Promise.resolve();
	let backlogBytes = 0;

	const recordUnmeasured = (reason: UnmeasuredReason) => onRecord({type: 'tap_unmeasured', t_s: clock.now(), reason});

	/** Separate from `measureCapture`, so that the closure of a queued request retains no prompt text. */
	function enqueueRecord(
		pendingAnalysis: Promise<MissAnalysis & {checks: RequestChecks}>,
		row: RequestRecord,
		metadata: RequestMetadata,
	): void {
		const {t_s, agent, model, api} = metadata;
		const analysisOrNull = pendingAnalysis.catch(() => null);
		recordQueue = recordQueue.then(async () => {
			const analysis = await analysisOrNull;
			if (!analysis) return recordUnmeasured('unreadable');
			const {conversation, cachedTokens, miss, excerpt, checks} = analysis;
			const request = {...row, ...buildCacheHitFields(row, cachedTokens), conversation, api, miss};
			const explanation = miss && {description: describeMiss(miss), cure: getMissFix(miss, agent, server.engine)};
			onRecord({type: 'tap_request', t_s, request, agent, model, explanation, checks}, excerpt);
		});
	}

	async function checkRequest(
		analysis: MissAnalysis,
		{request, completion, api, body, load}: CheckedRequest,
	): Promise<RequestChecks> {
		if (completion.outcome !== 'ok') return {};
		const {countStatus: status, cachedTokens, promptCharacters: characters} = analysis;
		const tokenize = () => server.countPromptTokens({api, body: parseObject(body.toString()) ?? {}});
		return {
			...checkContent(request, completion, status, server.advice),
			...timing.checkRequest(request.settings.model, completion, cachedTokens, load),
			...(await checkPrompt({
				api,
				status,
				characters,
				countedTokens: completion.usage.prompt,
				// Without a cached token count, the prompt count may exclude cached tokens.
				tokenize: cachedTokens === null ? null : tokenize,
			})),
		};
	}

	async function measureCapture(
		capture: FinishedCapture,
		{body: storedBody, concurrency}: StartedRequest,
		otherInFlightCount: number,
		load: RequestLoad,
	): Promise<void> {
		await onResponseStatus(capture.status);
		// Yields first, so that newly arrived bodies are deduplicated; until then they occupy their full size.
		await setImmediate();
		const hitsLeftOut = protocolsExcludingCachedTokens.has(findProtocolByPath(capture.path));
		const bytes = storedBody.toBuffer();
		const parsedCapture = await parseCapture({...capture, body: bytes}, {clock, redactText, hitsLeftOut});
		if (!parsedCapture) return recordUnmeasured((capture.status ?? 0) >= 400 ? 'failed' : 'unreadable');
		if (typeof parsedCapture === 'string') return recordUnmeasured(parsedCapture);
		const {protocol, json, request, reply} = parsedCapture;
		const completion: Completion = timing.hasTimedOut(capture, reply, load)
			? {...reply, outcome: 'timeout', transportErrorKind: 'timeout', error: timeoutMessage}
			: reply;
		const body = parsedCapture.body === bytes ? storedBody : storeBody(parsedCapture.body);
		if (completion.excludesCachedTokens) protocolsExcludingCachedTokens.add(protocol);
		if (completion.usage.cached) server.recordCacheHit();
		const sender = {...identifySender(capture.headers, json), client: capture.client};
		const {isKvCacheFull} = server;
		Object.assign(serverInfo, server.info);
		const pendingAnalysis = explainer.analyzeRequest({
			protocol,
			body,
			request,
			sender,
			reply: completion,
			otherInFlightCount,
			isKvCacheFull,
		});
		const model = sanitizeModelName(request.settings.model, redactText);
		const metadata = {t_s: capture.ended_s, agent: sender.agent, model, api: protocol.id};
		const checkedAnalysis = pendingAnalysis.then(async analysis => ({
			...analysis,
			checks: await checkRequest(analysis, {request, completion, api: protocol.id, body, load}),
		}));
		enqueueRecord(checkedAnalysis, {...buildRequestRecord(completion), concurrency}, metadata);
	}

	const collector = createCaptureCollector({
		onStarted(capture) {
			startedRequests.set(capture.id, {body: storeBody(capture.body), concurrency: startedRequests.size + 1});
			timing.loads.startRequest(capture);
			capture.body = emptyBuffer;
		},
		onFinished(capture) {
			const startedRequest = startedRequests.get(capture.id) as StartedRequest;
			startedRequests.delete(capture.id);
			const load = timing.loads.finishRequest(capture.id, capture.ended_s);
			const bytes = startedRequest.body.length + capture.reads.length + queuedCopyOverheadBytes;
			if (backlogBytes > 0 && backlogBytes + bytes > captureLimits.backlogBytes) return recordUnmeasured('backlog');
			backlogBytes += bytes;
			const othersRunning = collector
				.getInFlightCaptures()
				.filter(other => other.received_s < capture.received_s).length;
			parseQueue = parseQueue
				.then(() => measureCapture(capture, startedRequest, othersRunning, load))
				.catch(() => recordUnmeasured('unreadable'))
				.finally(() => {
					backlogBytes -= bytes;
				});
		},
		onUnmeasured(reason, capture) {
			if (capture && startedRequests.delete(capture.id)) timing.loads.finishRequest(capture.id, clock.now());
			recordUnmeasured(reason);
		},
	});

	return {
		onCapture: collector.onCapture,
		getLiveness: (lastResponse_s: number | null) => timing.getLiveness(clock.now(), lastResponse_s),
		getInFlightRequests: (): InFlightTapRequest[] =>
			collector.getInFlightCaptures().map(({headers, received_s, reads}) => ({
				agent: identifySender(headers, null).agent,
				sent_s: received_s,
				isResponding: reads.length > 0,
			})),
		/** Resolves once every completed request has been recorded. */
		async waitUntilIdle(): Promise<void> {
			await parseQueue;
			await recordQueue;
		},
	};
}
