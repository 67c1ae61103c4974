import {createCompletionReader} from '../../source/api/protocols/completion-reader.ts';
import {getTestClock} from '../helpers/virtual-clock.js';

/** Decodes a response delivered as `chunks`. Chunk N (1-based) arrives at N seconds. */
export function decodeChunks(protocol, chunks, {status = 200, stream = true} = {}) {
	const reader = createCompletionReader(
		protocol,
		{stream, keepText: true},
		{clock: getTestClock(), redactText: text => text},
	);
	reader.start(status);
	for (const [index, chunk] of chunks.entries()) reader.read(Buffer.from(chunk), index + 1);
	return reader.buildCompletion({
		status,
		headers: {},
		sent_s: 0,
		ended_s: chunks.length + 1,
		transportError: null,
		reconnected: false,
	});
}

/** Splits the bytes of `text` into chunks whose sizes cycle through `sizes`. */
export function splitBytes(text, sizes) {
	const bytes = Buffer.from(text);
	const chunks = [];
	for (let start = 0; start < bytes.length; start += chunks.at(-1).length) {
		chunks.push(bytes.subarray(start, start + sizes[chunks.length % sizes.length]));
	}
	return chunks;
}

export const formatSseEvent = event => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`;

/** Delivers each event as one chunk. */
export const decodeEvents = (protocol, events) => decodeChunks(protocol, events.map(formatSseEvent));

/** Normalizes a completion for comparison with the vendor SDKs. */
export const normalizeCompletion = ({error, content, reasoning, toolCalls, usage}) => ({
	error,
	content,
	reasoning,
	calls: toolCalls.map(call => ({id: call.id, name: call.name, input: JSON.parse(call.arguments)})),
	prompt: usage.prompt,
	cached: usage.cached,
	output: usage.output,
});
