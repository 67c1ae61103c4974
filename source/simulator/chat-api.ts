import {randomUUID} from 'node:crypto';
import type {AcceptedRequest, SimulatedEngine} from './engine.ts';
import {buildErrorBody, HttpError, type IncomingRequest, type RouteTable, SseWriter} from './http.ts';
import type {SimulatedKvConnector} from './kv-transfer.ts';
import {buildOutputLogprobs} from './logprobs.ts';
import {getTokenFragments, getTopLogprobs, type ModelOutput, mapPromptTokens, type OutputToken} from './output.ts';
import {collectResponseParts, generateId, type ResponsePart} from './parts.ts';
import {readCompletion, readGeneration, readOptions, type SimulatorRequestOptions} from './request.ts';

/** The differences between chat and text completion responses. */
type CompletionFormat = {
	idPrefix: string;
	responseObject: string;
	chunkObject: string;
	/** Builds a choice's fields for a non-streamed response. */
	buildChoice(tokens: OutputToken[]): object;
	/** A choice's fields in the chunk that precedes its first token. */
	initialChunk: object | null;
	/** A choice's fields in a final chunk without content. */
	emptyChunk: object;
	/**
	 * Returns a stateful encoder for one sample that maps a token to a choice's fields per chunk; no chunk while a parser
	 * withholds the token.
	 */
	createDeltaEncoder(): (token: OutputToken) => object[];
};

const buildToolCall = (name: string, text: string) => ({
	id: `chatcmpl-tool-${generateId()}`,
	type: 'function',
	function: {name, arguments: text},
});

const chatFormat: CompletionFormat = {
	idPrefix: 'chatcmpl',
	responseObject: 'chat.completion',
	chunkObject: 'chat.completion.chunk',
	buildChoice(tokens) {
		const parts = collectResponseParts(tokens);
		const getPartText = (kind: ResponsePart['kind']) => parts.find(part => part.kind === kind)?.text;
		const tool_calls = parts.filter(part => part.kind === 'call').map(({name, text}) => buildToolCall(name, text));
		const content = getPartText('text') ?? (parts.length > 0 ? null : '');
		return {message: {role: 'assistant', content, reasoning: getPartText('reasoning'), tool_calls}};
	},
	initialChunk: {delta: {role: 'assistant', content: ''}},
	emptyChunk: {delta: {content: ''}},
	createDeltaEncoder() {
		let index = -1;
		return token =>
			getTokenFragments(token).map(({kind, text}) => {
				if (kind === 'text') return {delta: {content: text}};
				if (kind === 'reasoning') return {delta: {reasoning: text}};
				if (kind === 'call') return {delta: {tool_calls: [{index: ++index, ...buildToolCall(text, '')}]}};
				return {delta: {tool_calls: [{index, function: {arguments: text}}]}};
			});
	},
};

const completionFormat: CompletionFormat = {
	idPrefix: 'cmpl',
	responseObject: 'text_completion',
	chunkObject: 'text_completion',
	buildChoice: tokens => ({text: tokens.map(token => token.text).join('')}),
	initialChunk: null,
	emptyChunk: {text: ''},
	createDeltaEncoder: () => token => [{text: token.text}],
};

const doneEvent = 'data: [DONE]\n\n';

type ChunkHeader = {id: string; created: number; model: string};

const buildUsage = (promptTokens: number, outputTokens: number) => ({
	prompt_tokens: promptTokens,
	total_tokens: promptTokens + outputTokens,
	completion_tokens: outputTokens,
});

const buildPromptLogprobs = (ids: number[], count: number) =>
	mapPromptTokens(ids, id =>
		Object.fromEntries(
			getTopLogprobs(id, Math.max(1, count)).map(([tokenId, logprob], rank) => [
				tokenId,
				{logprob, rank: rank + 1, decoded_token: null},
			]),
		),
	);

/** Returns a callback that streams the chunks of each token. */
function createChunkWriter(
	stream: SseWriter,
	format: CompletionFormat,
	header: ChunkHeader,
	accepted: AcceptedRequest,
	options: SimulatorRequestOptions,
) {
	const tokenCounts = accepted.replies.map(() => 0);
	const deltaEncoders = accepted.replies.map(() => format.createDeltaEncoder());
	const sendsFinishReason = accepted.entry.fault === null || accepted.entry.fault === 'empty';
	const {include_usage, continuous_usage_stats} = options.stream_options ?? {};
	const sendChunk = (index: number, fields: object, finishReason: string | null) =>
		stream.send({
			...header,
			object: format.chunkObject,
			choices: [{index, ...fields, logprobs: null, finish_reason: finishReason}],
			usage:
				include_usage && continuous_usage_stats
					? buildUsage(accepted.prompt.length, tokenCounts[index] ?? 0)
					: undefined,
		});

	return (token: OutputToken, index: number) => {
		const output = accepted.replies[index] as ModelOutput;
		if (tokenCounts[index] === 0 && format.initialChunk) sendChunk(index, format.initialChunk, null);
		tokenCounts[index] = (tokenCounts[index] ?? 0) + 1;
		const finishReason = sendsFinishReason && tokenCounts[index] === output.tokens.length ? output.finish : null;
		const chunks = deltaEncoders[index]?.(token) ?? [];
		if (finishReason && chunks.length === 0) chunks.push(format.emptyChunk);
		for (const fields of chunks) sendChunk(index, fields, fields === chunks.at(-1) ? finishReason : null);
	};
}

async function handleCompletion(
	engine: SimulatedEngine,
	connector: SimulatedKvConnector,
	format: CompletionFormat,
	incoming: IncomingRequest,
): Promise<unknown> {
	const {settings} = engine;
	const {body, request, response, signal} = incoming;
	const options = readOptions(body, settings);
	const generation =
		format === chatFormat ? readGeneration('chat', body, options, settings) : readCompletion(body, options);
	const logprobCount = options.prompt_logprobs ?? null;
	const accepted = engine.accept({...generation, samples: options.n ?? 1, readsCache: logprobCount === null}, incoming);
	const {entry} = accepted;
	const transfer = options.kv_transfer_params ?? {};
	const remoteTokens = await connector.pull(transfer, accepted, signal);

	const header = {
		id: `${format.idPrefix}-${randomUUID()}`,
		created: Math.floor(Date.now() / 1000),
		model: settings.model,
	};
	const stream = options.stream ? new SseWriter(response) : undefined;
	try {
		const onToken = stream && createChunkWriter(stream, format, header, accepted, options);
		await engine.serve(accepted, incoming, {remoteTokens, onToken});
	} catch (error) {
		if (!stream || !(error instanceof HttpError)) throw error;
		stream.send(buildErrorBody(error));
		return stream.end(doneEvent);
	}
	if (signal.aborted) return;

	const transferOffer = connector.offer(transfer, accepted, request.socket.localPort);
	const usage = {
		...buildUsage(entry.prompt_tokens, entry.output_tokens),
		...(settings.report_cached && {prompt_tokens_details: {cached_tokens: entry.cached_tokens}}),
	};
	if (stream) {
		if (options.stream_options?.include_usage) stream.send({...header, object: format.chunkObject, choices: [], usage});
		return stream.end(doneEvent);
	}

	// Chat returns prompt logprobs at the top level; text completions return them in each choice.
	const logprobs = {prompt_logprobs: logprobCount === null ? null : buildPromptLogprobs(generation.ids, logprobCount)};
	const hasOutputLogprobs = format === chatFormat && options.logprobs === true && settings.logprobs === 'on';
	const logprobOptions = {promptDigest: accepted.prompt.digest, topCount: options.top_logprobs ?? 0};
	const choices = accepted.replies.map((output, index) => ({
		index,
		...format.buildChoice(output.tokens),
		logprobs: hasOutputLogprobs ? buildOutputLogprobs(output.tokens, logprobOptions, settings) : null,
		finish_reason: output.finish,
		...(format === completionFormat && logprobs),
	}));
	const extraFields = {...(format === chatFormat && logprobs), kv_transfer_params: transferOffer};
	return {...header, object: format.responseObject, choices, usage, ...extraFields};
}

export const createChatRoutes = (engine: SimulatedEngine, connector: SimulatedKvConnector): RouteTable => ({
	'POST /v1/chat/completions': incoming => handleCompletion(engine, connector, chatFormat, incoming),
});

export const createCompletionRoutes = (engine: SimulatedEngine, connector: SimulatedKvConnector): RouteTable => ({
	'POST /v1/completions': incoming => handleCompletion(engine, connector, completionFormat, incoming),
});
