import {generateNonce} from '../../../prompts/nonce.ts';
import {defineTool} from '../checks.ts';
import {buildExpectedCallPrompt, hasExpectedCalls, simpleExpectedCall, writeFileTool} from './expected-calls.ts';
import {
	classifyUnusableResponse,
	createEngineErrorResult,
	createPassResult,
	createUnexplainedResult,
	createUnknownResult,
	describeResponse,
	isReproduced,
	type ParserProbeContext,
	type ParserProbeFunction,
	type ProbeRequestOptions,
} from './probe.ts';

/** About 2,500 tokens, since a hybrid model's cache has blocks of up to 2,048. */
const systemPromptFiller = 'Keep each change small, and read a file before you edit it. '.repeat(180);

/**
 * Sends one new prompt twice. A chat template may render the tools or the system prompt first, so both start with a
 * nonce.
 */
async function sendColdThenWarm({sendPrompt}: ParserProbeContext) {
	const nonce = generateNonce();
	const nonceTool = defineTool(`n${nonce.replace(/\W/g, '').slice(0, 12)}`, 'Take a note.', {note: {type: 'string'}});
	const prompt = buildExpectedCallPrompt({
		...simpleExpectedCall,
		tools: [nonceTool, writeFileTool],
		system: `${nonce}\n${systemPromptFiller}`,
	});
	const sendTwice = async (options: ProbeRequestOptions) => {
		const cold = await sendPrompt(prompt, options);
		return {cold, warm: hasExpectedCalls(simpleExpectedCall, cold) ? await sendPrompt(prompt, options) : null};
	};
	const replies = await sendTwice({});
	// The chat template's leading tokens can still be cached. `cache_salt` prevents that, but not every server accepts
	// it.
	return !replies.warm && replies.cold.usage.cached ? sendTwice({fields: {cache_salt: nonce}}) : replies;
}

export const probeCacheHit: ParserProbeFunction = async context => {
	const {cold, warm} = await sendColdThenWarm(context);
	if (!warm)
		return (
			classifyUnusableResponse(cold) ??
			createUnknownResult(`even without a cache hit, the response is ${describeResponse(cold)}`)
		);
	const {cached} = warm.usage;
	const hasHit = cached === null ? context.session.server.prefix_caching === true : cached > (cold.usage.cached ?? 0);
	if (hasExpectedCalls(simpleExpectedCall, warm)) {
		return hasHit
			? createPassResult('a call is the same cold and warm')
			: createUnknownResult('the server reported no cache hit');
	}
	if (warm.outcome !== 'ok') return createUnknownResult(`the request failed: ${warm.error}`);
	const isReproducible =
		cached !== 0 &&
		(await isReproduced(async () => {
			const repeatedWarm = (await sendColdThenWarm(context)).warm;
			return (
				repeatedWarm?.outcome === 'ok' &&
				repeatedWarm.usage.cached !== 0 &&
				!hasExpectedCalls(simpleExpectedCall, repeatedWarm)
			);
		}));
	return isReproducible
		? createEngineErrorResult(`right on a new prompt, but on the same prompt again it is ${describeResponse(warm)}`)
		: createUnexplainedResult(`the call is right only some of the time; once it was ${describeResponse(warm)}`);
};
