import type {HttpClient, HttpRequestOptions} from '../http/http.ts';
import {chatProtocol} from './chat.ts';
import type {Completion} from './completion.ts';
import {type CompletionReaderOptions, createCompletionReader} from './completion-reader.ts';
import type {Protocol} from './protocol.ts';

export type CompletionRequestOptions = HttpRequestOptions &
	CompletionReaderOptions & {
		/** Chat Completions by default. */
		protocol?: Protocol | undefined;
		/** Called when the response headers arrive with HTTP status 200. */
		onAccepted?: (() => void) | undefined;
	};

/** Maximum time that a server may keep a stream open after its last event before the connection is closed. */
const streamCloseTimeout_s = 0.2;

/** Sends one request and returns its completion. Never throws and never retries silently. */
export async function requestCompletion(
	http: HttpClient,
	path: string,
	body: Buffer | string,
	options: CompletionRequestOptions,
): Promise<Completion> {
	const {clock, redactText} = http;
	const {protocol = chatProtocol} = options;
	let cancelCloseTimer: (() => void) | undefined;
	function onStreamEnd(hasFailed: boolean): void {
		if (hasFailed) pendingExchange.stop(null);
		else cancelCloseTimer ??= clock.scheduleTimeout(streamCloseTimeout_s, () => pendingExchange.stop(null));
	}

	const reader = createCompletionReader(protocol, options, {clock, redactText, onStreamEnd});
	const pendingExchange = http.send(
		path,
		body,
		{...options, headers: {...protocol.headers, ...options.headers}},
		{
			...reader,
			start(status, headers) {
				reader.start(status, headers);
				if (status === 200) options.onAccepted?.();
			},
		},
	);
	const completion = reader.buildCompletion(await pendingExchange.done);
	cancelCloseTimer?.();
	return completion;
}
