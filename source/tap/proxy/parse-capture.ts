import {findAdmissionLimit} from '../../api/protocols/admission-limits.ts';
import {findProtocolByPath} from '../../api/protocols/all-protocols.ts';
import type {Completion} from '../../api/protocols/completion.ts';
import {type CompletionReaderContext, createCompletionReader} from '../../api/protocols/completion-reader.ts';
import {classifyFailure, getErrorText} from '../../api/protocols/error-classification.ts';
import type {ParsedRequest, Protocol} from '../../api/protocols/protocol.ts';
import {isMarkerInRequest} from '../../api/text/markers.ts';
import {parseJson} from '../../base/json.ts';
import type {RequestErrorCode} from '../../schema/request.ts';
import type {FinishedCapture} from './collect.ts';
import {decompressBody, type TimedBytes} from './decompress.ts';
import {captureLimits} from './limits.ts';

const [quote, backslash, comma, openBrace, openBracket, lineFeed] = Buffer.from('"\\,{[\n');

/** The first byte of a `data:` line, with which no line of JSON can start. */
const dataLineStart = 'd'.charCodeAt(0);

/**
 * Whether a JSON text, or any one event of an event stream, has more than about `maxValues` values. It allocates nothing,
 * so it is safe before `JSON.parse`.
 */
function hasTooManyJsonValues(json: Buffer, maxValues: number): boolean {
	if (json.length <= maxValues) return false;
	let valueCount = 0;
	for (let index = 0; index < json.length; index++) {
		const byte = json[index];
		if (byte === quote) index = findStringEnd(json, index);
		else if (byte === lineFeed && json[index + 1] === dataLineStart) valueCount = 0;
		else if ((byte === comma || byte === openBrace || byte === openBracket) && ++valueCount > maxValues) return true;
	}
	return false;
}

/** The index of the closing quote of the string that opens at `startIndex`, or the length of `json` if it has none. */
function findStringEnd(json: Buffer, startIndex: number): number {
	let index = startIndex + 1;
	while (index < json.length && json[index] !== quote) index += json[index] === backslash ? 2 : 1;
	return index;
}

type ParsedCapture = {
	protocol: Protocol;
	/** The request's JSON body as sent, after decompression. */
	body: Buffer;
	json: unknown;
	request: ParsedRequest;
	/**
	 * Never save its text or `objection`, in which a server may quote the prompt. `error` contains no text from the
	 * server.
	 */
	reply: Completion;
};

type ReadOutcome = ParsedCapture | 'request_too_large' | 'reply_too_large' | null;

export type CaptureParseContext = Pick<CompletionReaderContext, 'clock' | 'redactText'> & {
	/** Whether the server is known to exclude cached tokens from its prompt token count. */
	hitsLeftOut?: boolean | undefined;
};

async function decompressRequestBody({body, headers}: FinishedCapture): Promise<Buffer> {
	const parts: Buffer[] = [];
	const reads = [{bytes: body, at_s: 0}];
	await decompressBody(headers['content-encoding'], reads, captureLimits.requestBytes, bytes => parts.push(bytes));
	return parts[0] === body ? body : Buffer.concat(parts);
}

const rejectionLabels: Partial<Record<RequestErrorCode, string>> = {
	over_window: 'over the context length',
	rate_limited: 'rate limit',
	pool_full: 'the KV cache was full',
};

function formatSafeErrorMessage({status, fault}: FinishedCapture, completion: Completion): string {
	const code = classifyFailure(completion);
	const reason = findAdmissionLimit(getErrorText(completion)) ?? (code && rejectionLabels[code]);
	if (status !== null && status >= 300) return `HTTP ${status}${reason ? ` (${reason})` : ''}`;
	if (fault) return status === null ? fault.message : `response incomplete: ${fault.message}`;
	return 'the response held an error, was incomplete, or could not be read';
}

async function parseCaptureOrThrow(
	capture: FinishedCapture,
	{clock, redactText, hitsLeftOut}: CaptureParseContext,
): Promise<ReadOutcome> {
	const protocol = findProtocolByPath(capture.path);
	const body = await decompressRequestBody(capture);
	if (hasTooManyJsonValues(body, captureLimits.requestJsonValues)) return 'request_too_large';
	const json = parseJson(body.toString());
	const request = protocol?.readRequest(json);
	if (!protocol || !request) return null;

	const {status, responseHeaders: headers, fault: transportError, ended_s} = capture;
	const {stream, maxTokens, fields} = request.settings;
	const forced = fields?.ignore_eos === true;
	const options = {stream, maxTokens: maxTokens ?? undefined, forced, keepText: true, allowEmpty: true, hitsLeftOut};
	const reader = createCompletionReader(protocol, options, {clock, redactText});
	if (status !== null) reader.start(status, headers);
	const reads: TimedBytes[] = [];
	await decompressBody(headers['content-encoding'], capture.reads, captureLimits.responseBytes, (bytes, at_s) =>
		reads.push({bytes, at_s}),
	);
	if (hasTooManyJsonValues(Buffer.concat(reads.map(({bytes}) => bytes)), captureLimits.replyJsonValues))
		return 'reply_too_large';
	for (const {bytes, at_s} of reads) reader.read(bytes, at_s);
	const completion = reader.buildCompletion({
		sent_s: capture.received_s,
		ended_s,
		status,
		headers,
		transportError,
		reconnected: false,
	});
	const error = completion.error === null ? null : redactText(formatSafeErrorMessage(capture, completion));
	const textDefects = completion.textDefects?.filter(defect => !isMarkerInRequest(body, defect));
	return {protocol, body, json, request, reply: {...completion, error, textDefects}};
}

/**
 * Returns null if the capture cannot be measured: its body is not a valid request for its API, or does not decompress
 * within the limits.
 */
export const parseCapture = (capture: FinishedCapture, context: CaptureParseContext): Promise<ReadOutcome> =>
	parseCaptureOrThrow(capture, context).catch(() => null);
