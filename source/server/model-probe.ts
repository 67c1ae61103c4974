import type {HttpClient, HttpResponse} from '../api/http/http.ts';
import {chatProtocol} from '../api/protocols/chat.ts';
import type {Conversation} from '../api/protocols/conversation.ts';
import {writeRequest} from '../api/protocols/protocol.ts';
import {generateNonce} from '../prompts/nonce.ts';
import {ServerUnavailableError, throwIfUnreachable} from './fatal-errors.ts';

/**
 * Options for the probe requests that a load-generating run may send before it starts. The first request may have to
 * load the model.
 */
export type ModelProbeOptions = {timeout_s: number; onLoading(): void};

/** Rate limiting, or a gateway whose engine is not ready: neither indicates whether a model name is valid. */
const transientStatuses = [429, 502, 503, 504];

function requestOneToken(http: HttpClient, model: string, {timeout_s}: ModelProbeOptions): Promise<HttpResponse> {
	const conversation: Conversation = {messages: [{role: 'user', content: 'Hello.'}]};
	const body = writeRequest(chatProtocol, conversation, {model, maxTokens: 1, stream: false});
	return http.post(http.address.api + chatProtocol.path, body, {timeout_s});
}

/** Makes a load-on-demand server load `model`. A failure is left for the first request to report. */
export function loadModel(http: HttpClient, model: string, probeOptions: ModelProbeOptions): Promise<HttpResponse> {
	probeOptions.onLoading();
	return requestOneToken(http, model, probeOptions);
}

/**
 * Returns the server's response to an unlisted model name, or null if the server treats it like a nonexistent name.
 * Some servers accept any name, and a result would then be saved under a model that was never measured.
 */
export async function probeModelName(
	http: HttpClient,
	name: string,
	probeOptions: ModelProbeOptions,
): Promise<HttpResponse | null> {
	const controlResponse = await requestOneToken(http, `turnscope-no-such-model-${generateNonce()}`, probeOptions);
	if (controlResponse.ok) return null;
	const response = await loadModel(http, name, probeOptions);
	if (response.status === null || response.status === 401) throwIfUnreachable(http, response);
	if (transientStatuses.includes(response.status ?? 0)) {
		throw new ServerUnavailableError(
			`${http.address.displayUrl} does not list "${name}", and is not ready for it (${response.error}).`,
		);
	}
	return response.status === controlResponse.status ? null : response;
}
