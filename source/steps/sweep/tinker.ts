/**
 * Request bodies match Tinker SDK 0.43.0, except for `sdk_version`, `allow_metadata_only` and three newer options that
 * default to off. The SDK requests protobuf; this client requests JSON.
 */
import {version} from '../../../package.json';
import type {HttpClient, HttpRequestOptions, HttpResponse} from '../../api/http/http.ts';
import {extractErrorMessage} from '../../api/http/transport-errors.ts';
import type {Completion} from '../../api/protocols/completion.ts';
import {scheduleInterval, sleep} from '../../base/clock.ts';
import {getArrayByPath, getByPath, getSizeByPath, getStringByPath} from '../../base/json.ts';

export type TinkerSamplingParams = {tokens: number[]; samples: number; maxTokens: number; promptLogprobs: number};

const heartbeatInterval_s = 10;

/**
 * If the server does not long-poll, the next poll follows after `elapsedRatio` of the time waited so far, which bounds
 * the relative timing error.
 */
const pollInterval = {elapsedRatio: 0.005, min_s: 0.002};

const isPending = ({status, json}: HttpResponse) => status === 408 || getByPath(json, 'type') === 'try_again';

function getResponseError(
	http: HttpClient,
	{error, json, transportError}: HttpResponse,
	timeout_s: number,
): string | null {
	if (transportError?.kind === 'timeout')
		return `timeout: no result after ${timeout_s} s; allow more with --timeout SECONDS`;
	if (error !== null) return error;
	if (json === undefined) return 'unreadable response: it is not JSON';
	if (getByPath(json, 'error')) return http.redactText(extractErrorMessage(json));
	return getArrayByPath(json, 'sequences').some(sequence => getArrayByPath(sequence, 'tokens').length > 0)
		? null
		: 'empty response';
}

/** A client of the Tinker sampling API. Unlike the SDK it never retries, so HTTP 429 is a failure. */
export class TinkerClient {
	#samplingSession: string | null = null;
	#nextSequenceId = 0;
	#stopHeartbeat = () => {};

	constructor(
		readonly http: HttpClient,
		readonly apiKey: string | undefined,
		readonly timeout_s: number,
	) {}

	/** Opens a sampling session. Resolves to null on success, or to the failed response. */
	async open(model: {base_model: string} | {model_path: string}): Promise<HttpResponse | null> {
		const session = await this.#callMethod('create_session', {tags: [], user_metadata: {}, sdk_version: version});
		const session_id = getStringByPath(session.json, 'session_id');
		if (!session_id) return session;
		this.#stopHeartbeat = scheduleInterval(this.http.clock, heartbeatInterval_s, () =>
			this.#callMethod('session_heartbeat', {session_id}),
		);
		const samplingResponse = await this.#callMethod('create_sampling_session', {
			session_id,
			sampling_session_seq_id: 0,
			...model,
		});
		this.#samplingSession = getStringByPath(samplingResponse.json, 'sampling_session_id');
		return this.#samplingSession ? null : samplingResponse;
	}

	close(): void {
		this.#stopHeartbeat();
	}

	/**
	 * Submits the request, then polls for the result. In the returned `json`, `prompt_logprobs` is the count of returned
	 * logprobs.
	 */
	async sample(
		params: TinkerSamplingParams,
		hooks: HttpRequestOptions & {signal: AbortSignal},
	): Promise<Completion & {requestId: string | null}> {
		const {http, timeout_s} = this;
		const {tokens, promptLogprobs} = params;
		const request = {
			num_samples: params.samples,
			prompt: {chunks: [{tokens, type: 'encoded_text'}]},
			// An empty stop list also disables stopping at the EOS token.
			sampling_params: {max_tokens: params.maxTokens, stop: [], temperature: 1, top_k: -1, top_p: 1},
			sampling_session_id: this.#samplingSession,
			seq_id: this.#nextSequenceId++,
			prompt_logprobs: promptLogprobs > 0,
			topk_prompt_logprobs: promptLogprobs > 1 ? promptLogprobs : 0,
			type: 'sample',
		};
		const submitResponse = await this.#post('asample', request, hooks);
		const {sent_s} = submitResponse;
		const requestId = getStringByPath(submitResponse.json, 'request_id');
		const response = requestId ? await this.#retrieve(requestId, sent_s, hooks.signal) : submitResponse;

		const error = getResponseError(http, response, timeout_s);
		const errorKind = response.transportError?.kind ?? null;
		const sequences = getArrayByPath(response.json, 'sequences');
		const outputTokens = sequences.reduce(
			(total: number, sequence) => total + getArrayByPath(sequence, 'tokens').length,
			0,
		);
		const cachedTokens =
			getByPath(response.json, 'prompt_cache_hit_tokens') === 0
				? 0
				: getSizeByPath(response.json, 'prompt_cache_hit_tokens');
		const stopReason = getStringByPath(sequences[0], 'stop_reason');
		return {
			outcome: error === null ? 'ok' : errorKind === 'timeout' || errorKind === 'aborted' ? errorKind : 'error',
			error,
			transportErrorKind: errorKind,
			status: response.status,
			retryAfter_s: null,
			sent_s,
			first_s: null,
			last_s: response.ended_s,
			decode_tok_s: null,
			stall_s: null,
			usage: {
				prompt: tokens.length,
				output: outputTokens,
				cached: (cachedTokens ?? 0) <= tokens.length ? cachedTokens : null,
				reasoning: null,
			},
			estimatedOutputTokens: outputTokens,
			finishReason: stopReason && http.redactText(stopReason, 40),
			buffered: false,
			reconnected: submitResponse.reconnected,
			hasReasoning: false,
			content: '',
			toolCalls: [],
			json: response.json,
			requestId: requestId && http.redactText(requestId, 100),
		};
	}

	async #retrieve(request_id: string, sent_s: number, signal: AbortSignal): Promise<HttpResponse> {
		const {clock} = this.http;
		for (;;) {
			const timeout_s = sent_s + this.timeout_s - clock.now();
			const response = await this.#post(
				'retrieve_future',
				{request_id},
				{signal, timeout_s, countedArrayKey: 'prompt_logprobs'},
			);
			if (!isPending(response)) return response;
			const pause_s = Math.max(pollInterval.min_s, (clock.now() - sent_s) * pollInterval.elapsedRatio);
			await sleep(clock, response.sent_s + pause_s - clock.now(), signal);
		}
	}

	#callMethod(type: string, fields: object): Promise<HttpResponse> {
		return this.#post(type, {...fields, type}, {});
	}

	#post(name: string, body: object, requestOptions: HttpRequestOptions): Promise<HttpResponse> {
		const headers = {accept: 'application/json', ...(this.apiKey && {'x-api-key': this.apiKey})};
		// The URL may already end in /api/v1.
		const rootPath = this.http.address.path.match(/^(.*)\/api\/v1$/)?.[1] ?? this.http.address.root;
		return this.http.post(`${rootPath}/api/v1/${name}`, body, {timeout_s: this.timeout_s, ...requestOptions, headers});
	}
}
