import type {Clock} from '../../base/clock.ts';
import {parseJson} from '../../base/json.ts';
import {limits} from '../../base/limits.ts';
import {extractErrorDetails} from '../http/error-details.ts';
import type {HttpExchange, ResponseReader} from '../http/exchange.ts';
import {createBodyCollector, describeHttpFailure} from '../http/http.ts';
import {createArrayCountingReader} from '../http/json-array-counter.ts';
import {TextInspector} from '../text/inspector.ts';
import type {Completion} from './completion.ts';
import {computeDecodeRate, isBuffered} from './decode-rate.ts';
import {EventStream} from './event-stream.ts';
import {sanitizeModelName} from './model-name.ts';
import {OutputAccumulator} from './output-accumulator.ts';
import type {Protocol} from './protocol.ts';
import {isCachedExcludedFromPrompt, normalizeUsage} from './usage.ts';

export type CompletionReaderOptions = {
	/** Whether the request asked for streaming. */
	stream: boolean;
	/** Whether to retain the response text, which load generation does not need. */
	keepText?: boolean | undefined;
	/** Accept a response without visible output, since a one-token response may have none. */
	allowEmpty?: boolean | undefined;
	/**
	 * Accept a response without visible output from this many output tokens on: a tool parser withholds a call that the
	 * output limit truncated.
	 */
	allowEmptyFromTokens?: number | undefined;
	/** The server was told to generate past the end of the response, where any text is acceptable. */
	forced?: boolean | undefined;
	/** The request's output limit. */
	maxTokens?: number | undefined;
	/** Disables the detector of degenerate text, for a prompt that has no meaningful continuation. */
	skipsInspection?: boolean | undefined;
	onFirstOutput?: (() => void) | undefined;
	/** The server is known to exclude cached tokens from its prompt token count. */
	hitsLeftOut?: boolean | undefined;
	/** Key of the JSON arrays in the response that are counted instead of parsed. */
	countedArrayKey?: string | undefined;
	/** The exchange's timeout, for the timeout error message. */
	timeout_s?: number | undefined;
};

export type CompletionReaderContext = {
	clock: Clock;
	/** Redacts and sanitizes server text for display. */
	redactText(text: string, maxLength?: number): string;
	/**
	 * Called when the stream has failed or delivered its last event, so no more bytes are needed. May be called
	 * repeatedly.
	 */
	onStreamEnd?(hasFailed: boolean): void;
};

export type CompletionReader = ResponseReader & {
	/** Call once, after the exchange has ended. */
	buildCompletion(finishedExchange: HttpExchange): Completion;
};

/** Up to this output limit, a response without text is not evidence of a defect. */
const minVisibleTokens = 4;

/** Returns why a response without an explicit error is still unusable, or null. */
function findUnusableReason(output: OutputAccumulator, options: CompletionReaderOptions): string | null {
	const {finishReason, characters, counts} = output;
	const allowEmpty =
		options.allowEmpty || (counts.output ?? 0) >= (options.allowEmptyFromTokens ?? Number.POSITIVE_INFINITY);
	if (finishReason === 'abort' || finishReason === 'error')
		return `the server ended the response with "${finishReason}"`;
	if (characters === 0 && !(allowEmpty && finishReason)) return 'empty response';
	return finishReason ? null : 'response incomplete: the stream ended without a finish reason';
}

function getCompletionError(
	finishedExchange: HttpExchange,
	output: OutputAccumulator,
	body: string,
	options: CompletionReaderOptions,
): string | null {
	if (finishedExchange.transportError?.kind === 'timeout') {
		return `timeout: no output for ${options.timeout_s} s; allow more with --timeout SECONDS`;
	}
	const truncationPrefix =
		finishedExchange.transportError?.kind === 'network' && finishedExchange.status === 200
			? 'response incomplete: '
			: '';
	const httpFailure = describeHttpFailure(finishedExchange, body);
	return output.error ?? (httpFailure ? truncationPrefix + httpFailure : findUnusableReason(output, options));
}

/**
 * Detects SSE from the body, because servers and proxies mislabel the content type in both directions. Returns
 * undefined for whitespace only, which a gateway may send as a keep-alive.
 */
function isEventStream(bytes: Buffer): boolean | undefined {
	const firstCharacter = /\S/.exec(bytes.toString('latin1'))?.[0];
	return firstCharacter === undefined ? undefined : firstCharacter !== '{' && firstCharacter !== '<';
}

/** The Retry-After header holds either seconds or an HTTP date. */
function parseRetryAfter({headers}: HttpExchange): number | null {
	const headerValue = headers['retry-after'];
	if (headerValue === undefined) return null;
	const wait_s = Number.isNaN(Number(headerValue))
		? (Date.parse(headerValue) - Date.now()) / 1000
		: Number(headerValue);
	return wait_s > 0 && Number.isFinite(wait_s) ? wait_s : null;
}

/** Builds a `Completion` from a status and timestamped bytes, regardless of which client sent the request. */
export function createCompletionReader(
	protocol: Protocol,
	options: CompletionReaderOptions,
	context: CompletionReaderContext,
): CompletionReader {
	const {clock, redactText, onStreamEnd} = context;
	const inspector = options.skipsInspection ? null : new TextInspector(options.forced);
	const output = new OutputAccumulator(options.keepText ?? false, protocol, inspector);
	const bodyCollector = createArrayCountingReader(createBodyCollector(limits.responseBytes), options.countedArrayKey);
	let mayStream = false;
	let isStreamed: boolean | undefined;
	let hasNotifiedFirstOutput = false;

	const events = new EventStream(clock, output, () => {
		if (!hasNotifiedFirstOutput && output.first) {
			hasNotifiedFirstOutput = true;
			options.onFirstOutput?.();
		}
		if (output.error !== null || output.isClosed) onStreamEnd?.(output.error !== null);
	});

	/** Decodes any remaining bytes. Returns the JSON of a non-streamed response. */
	function decodeRemaining(finishedExchange: HttpExchange, text: string): unknown {
		if (isStreamed && finishedExchange.transportError) events.parseBatch();
		else if (isStreamed) events.end();
		if (isStreamed || text.trim() === '' || describeHttpFailure(finishedExchange, '') !== null) return undefined;
		const json = parseJson(text);
		try {
			output.addFullResponse(json, finishedExchange.ended_s);
		} catch {
			output.error = `unreadable response: ${text}`;
		}
		return json;
	}

	function buildCompletion(exchange: HttpExchange): Completion {
		const text = bodyCollector.text();
		const json = decodeRemaining(exchange, text);
		// Transport errors after the end of the response are ignored.
		const finishedExchange = output.isClosed || output.error !== null ? {...exchange, transportError: null} : exchange;
		const error = getCompletionError(finishedExchange, output, text, options);
		const transportErrorKind = finishedExchange.transportError?.kind ?? null;
		const {counts, events: eventCount, characters} = output;
		const isRejected = (finishedExchange.status ?? 0) >= 400;
		const toolCalls = [...output.toolCalls.values()];
		// A few tokens may all be invisible, and some servers report a stop at the output limit.
		const hasStopped =
			output.finishReason === 'stop' && (options.maxTokens ?? Number.POSITIVE_INFINITY) > minVisibleTokens;
		const toolArguments = toolCalls.map(call => call.arguments);
		const buffered = options.stream && (isStreamed ? isBuffered(output, finishedExchange.sent_s) : error === null);
		return {
			outcome:
				error === null
					? 'ok'
					: transportErrorKind === 'timeout' || transportErrorKind === 'aborted'
						? transportErrorKind
						: 'error',
			error: error && redactText(error),
			errorDetails: isRejected ? extractErrorDetails(parseJson(text) ?? text) : output.errorDetails,
			transportErrorKind,
			status: finishedExchange.status,
			retryAfter_s: parseRetryAfter(finishedExchange),
			sent_s: finishedExchange.sent_s,
			first_s: options.stream ? (output.first?.at_s ?? null) : null,
			last_s: Math.max(output.last_s, output.finished_s) || finishedExchange.ended_s,
			decode_tok_s: buffered ? null : computeDecodeRate(output),
			stall_s: isStreamed && output.first ? output.maxGap_s : null,
			usage: normalizeUsage(counts, Boolean(protocol.excludesCachedFromPrompt || options.hitsLeftOut)),
			excludesCachedTokens: !protocol.excludesCachedFromPrompt && isCachedExcludedFromPrompt(counts),
			estimatedOutputTokens: characters > eventCount * 8 ? Math.round(characters / 4) : eventCount,
			finishReason: output.finishReason && redactText(output.finishReason, 40),
			buffered,
			reconnected: finishedExchange.reconnected,
			hasReasoning: output.reasoningCharacters > 0,
			content: output.content,
			reasoning: output.reasoning,
			reasoningField: output.reasoningField,
			reasoningExtra: output.reasoningExtra,
			toolCalls,
			textDefects: error === null || characters > 0 ? inspector?.finish(toolArguments, hasStopped) : undefined,
			model: output.model ? sanitizeModelName(output.model, redactText) : undefined,
			json,
		};
	}

	return {
		start(status) {
			mayStream = options.stream && status < 300;
		},
		read(bytes, at_s) {
			isStreamed ??= mayStream ? isEventStream(bytes) : false;
			(isStreamed ? events : bodyCollector).read(bytes, at_s);
		},
		getLastProgress_s() {
			if (isStreamed) events.parseBatch();
			return output.last_s;
		},
		buildCompletion,
	};
}
