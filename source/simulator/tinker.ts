import {randomUUID} from 'node:crypto';
import * as z from 'zod';
import type {SimulatedEngine} from './engine.ts';
import {HttpError, type IncomingRequest, type RouteTable, sendJson, validateBody} from './http.ts';
import {fillerIntent} from './model.ts';
import {getLogprob, getTopLogprobs, mapPromptTokens} from './output.ts';
import {tokenIdsSchema} from './request.ts';

const modelSchema = z.object({base_model: z.string().nullish(), model_path: z.string().nullish()});
const sessionSchema = z.object({tags: z.array(z.string()), sdk_version: z.string()});
const samplingSessionSchema = modelSchema.extend({session_id: z.string(), sampling_session_seq_id: z.int()});
const sampleSchema = modelSchema.extend({
	sampling_session_id: z.string().nullish(),
	prompt: z.object({chunks: z.array(z.object({tokens: tokenIdsSchema})).min(1)}),
	num_samples: z.int().min(1).max(1024).default(1),
	sampling_params: z.object({max_tokens: z.int().min(1)}),
	prompt_logprobs: z.boolean().nullish(),
	topk_prompt_logprobs: z.int().min(0).max(20).default(0),
});

const longPollTimeout_s = 30;
/** Time for which a result remains retrievable. */
const resultTtl_s = 300;

/** A sampling session's ID encodes its adapter, so the server stores no session state. */
const sessionPrefix = 'sampling:';

export function createTinkerRoutes(engine: SimulatedEngine): RouteTable {
	const futures = new Map<string, Promise<object>>();

	function resolveAdapter({base_model, model_path}: z.infer<typeof modelSchema>): string {
		if (model_path) return model_path;
		if (base_model === engine.settings.model) return '';
		throw new HttpError(400, `Give a model_path, or the base_model ${engine.settings.model}.`);
	}

	function submitSample(incoming: IncomingRequest): object {
		const sample = validateBody(sampleSchema, incoming.body);
		const {sampling_session_id: session, prompt_logprobs, topk_prompt_logprobs: topCount} = sample;
		if (session && !session.startsWith(sessionPrefix)) throw new HttpError(404, 'There is no such sampling session.');
		const ids = sample.prompt.chunks.flatMap(chunk => chunk.tokens);
		const accepted = engine.accept(
			{
				ids,
				intent: fillerIntent,
				streamed: false,
				samples: sample.num_samples,
				minTokens: Infinity,
				maxTokens: sample.sampling_params.max_tokens,
				readsCache: !prompt_logprobs && topCount === 0,
				salt: session ? session.slice(sessionPrefix.length) : resolveAdapter(sample),
			},
			incoming,
		);
		const id = randomUUID();

		async function computeResult(): Promise<object> {
			await engine.run(accepted, {signal: engine.closed});
			void engine.sleep(resultTtl_s).then(() => futures.delete(id));
			const {fault, cached_tokens} = accepted.entry;
			if (fault === 'stall') return new Promise(() => {});
			if (fault) return {error: 'Simulated fault: the engine failed.', category: 'server'};
			return {
				type: 'sample',
				sequences: accepted.replies.map(({tokens, finish}) => ({
					tokens: tokens.map(token => token.id),
					logprobs: tokens.map(token => getLogprob(token.id)),
					stop_reason: finish,
				})),
				prompt_logprobs: prompt_logprobs ? mapPromptTokens(ids, getLogprob) : null,
				topk_prompt_logprobs: topCount > 0 ? mapPromptTokens(ids, token => getTopLogprobs(token, topCount)) : null,
				...(engine.settings.report_cached && {prompt_cache_hit_tokens: cached_tokens}),
			};
		}
		futures.set(id, computeResult());
		return {request_id: id};
	}

	async function retrieveFuture({body, response}: IncomingRequest): Promise<object | undefined> {
		const {request_id} = validateBody(z.object({request_id: z.string()}), body);
		const future = futures.get(request_id);
		if (!future) throw new HttpError(404, 'There is no such request, or its result was retrieved already.');
		const result = await Promise.race([future, engine.sleep(longPollTimeout_s).then(() => undefined)]);
		if (!result) sendJson(response, 408, {type: 'try_again', request_id, queue_state: 'active'});
		else if (!response.destroyed) futures.delete(request_id);
		return result;
	}

	return {
		'POST /api/v1/create_session': ({body}) => {
			validateBody(sessionSchema, body);
			return {type: 'create_session', session_id: randomUUID()};
		},
		'POST /api/v1/session_heartbeat': () => ({type: 'session_heartbeat'}),
		'POST /api/v1/create_sampling_session': ({body}) => ({
			type: 'create_sampling_session',
			sampling_session_id: sessionPrefix + resolveAdapter(validateBody(samplingSessionSchema, body)),
		}),
		'POST /api/v1/asample': submitSample,
		'POST /api/v1/retrieve_future': retrieveFuture,
	};
}
