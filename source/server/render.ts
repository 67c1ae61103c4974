import type {HttpClient} from '../api/http/http.ts';
import {computeMin, deduplicateBy} from '../base/statistics.ts';
import {createDiffExcerpt, type DiffExcerpt, getCommonPrefixLength} from '../base/text-diff.ts';
import {type ChatAdapter, convertMessagesToChat, convertResponsesToChat} from '../engines/chat-adapter.ts';
import {getPromptRenderer, type RenderedPrompt} from '../engines/renderers.ts';
import type {Server} from '../schema/server.ts';

/** A request as sent, with the server's prompt token count. */
type SentRequest = {
	api: 'chat' | 'messages' | 'responses';
	body: Record<string, unknown>;
	promptTokens: number | null;
};

export type RenderPromptFunction = (request: SentRequest) => Promise<RenderedPrompt | null>;

const convertersByApi = {messages: convertMessagesToChat, responses: convertResponsesToChat};

/**
 * Returns a function that fetches a request's rendered prompt from the engine, without generating. It resolves to null
 * if the engine cannot render, or if the prompt length differs from `promptTokens`. Engines render only chat requests,
 * so a request of another API is converted as the engine would convert it, and yields null unless `promptTokens`
 * confirms the conversion.
 */
export function createPromptRenderFunction(
	http: HttpClient,
	server: Pick<Server, 'engine' | 'version'>,
): RenderPromptFunction {
	let lastConfirmedAdapter: ChatAdapter | undefined;

	return async ({api, body, promptTokens}) => {
		const renderer = getPromptRenderer(server.engine);
		if (!renderer) return null;

		const ensureText = async ({tokens, text}: RenderedPrompt): Promise<RenderedPrompt> => ({
			tokens,
			text: text ?? (tokens && (await renderer.detokenize?.(http, body.model, tokens))) ?? null,
		});

		if (api === 'chat') {
			const prompt = await renderer.render(http, body, server.version);
			const hasLengthMismatch = prompt?.tokens && promptTokens !== null && prompt.tokens.length !== promptTokens;
			return prompt && !hasLengthMismatch ? ensureText(prompt) : null;
		}

		if (promptTokens === null) return null;
		const adapters = renderer.adapters[api].toSorted(
			(a, b) => Number(b === lastConfirmedAdapter) - Number(a === lastConfirmedAdapter),
		);
		const triedRequests = new Set<string>();
		for (const adapter of adapters) {
			const chatRequest = convertersByApi[api](body, adapter);
			const serializedRequest = JSON.stringify(chatRequest);
			if (triedRequests.has(serializedRequest)) continue;
			triedRequests.add(serializedRequest);
			const prompt = await renderer.render(http, chatRequest, server.version);
			if (prompt?.tokens?.length !== promptTokens) continue;
			lastConfirmedAdapter = adapter;
			return ensureText(prompt);
		}
		return null;
	};
}

/**
 * Asks the engine's tokenizer for the length of a request's prompt. For an API that the engine converts, returns the
 * shortest of the known conversions. Resolves to null if the engine cannot tokenize the request.
 */
export async function countPromptTokens(
	http: HttpClient,
	server: Pick<Server, 'engine' | 'version'>,
	{api, body}: Pick<SentRequest, 'api' | 'body'>,
): Promise<number | null> {
	const renderer = getPromptRenderer(server.engine);
	if (!renderer) return null;
	const chatRequests =
		api === 'chat' ? [body] : renderer.adapters[api].map(adapter => convertersByApi[api](body, adapter));
	const counts: (number | undefined)[] = [];
	for (const chatRequest of deduplicateBy(chatRequests, request => JSON.stringify(request)))
		counts.push((await renderer.render(http, chatRequest, server.version))?.tokens?.length);
	return counts.includes(undefined) ? null : computeMin(counts);
}

/**
 * The point at which a later prompt diverges from an earlier one. A field is null if the engine returned no tokens or
 * no text.
 */
export type PromptDivergence = {
	/** Length of the common prefix in tokens. */
	token: number | null;
	character: number | null;
	/** Fraction of the earlier prompt that is a prefix of the later one: 1 if the later prompt only extends it. */
	sharedFraction: number;
	/** Also null if the later prompt only extends the earlier one. */
	excerpt: DiffExcerpt | null;
};

export function findPromptDivergence(earlier: RenderedPrompt, later: RenderedPrompt): PromptDivergence {
	const sharedTokens = earlier.tokens && later.tokens && getCommonPrefixLength(earlier.tokens, later.tokens);
	if (earlier.text === null || later.text === null) {
		return {
			token: sharedTokens,
			character: null,
			sharedFraction: (sharedTokens ?? 0) / (earlier.tokens?.length ?? 1),
			excerpt: null,
		};
	}
	const sharedCharacters = getCommonPrefixLength(earlier.text, later.text);
	return {
		token: sharedTokens,
		character: sharedCharacters,
		sharedFraction:
			sharedTokens !== null && earlier.tokens
				? sharedTokens / earlier.tokens.length
				: sharedCharacters / earlier.text.length,
		excerpt: sharedCharacters < earlier.text.length ? createDiffExcerpt(earlier.text, later.text) : null,
	};
}
