import type {Completion} from '../../../api/protocols/completion.ts';
import {findMaxBy} from '../../../schema/rule.ts';
import type {StepContext} from '../../workload.ts';
import type {StallMeasurement} from '../schema.ts';
import {createSessionHeaders, type DeveloperConversation, getPromptHeaders} from './developer.ts';
import {sendShortPrompt} from './measure-decode.ts';
import {getTtft, sendUnmeasured} from './unmeasured.ts';

const phase = 'measuring how long a cold prompt stalls a response';

/** The background response must outlast the prompt upload and every chunk of its prefill. */
const backgroundOutputTokens = 256;

type StallMeasurementOptions = {tokens: number; replicas: number; alone_tok_s: number};

/** Sends a developer's full context uncached while a response is streaming on each replica, and measures the stall. */
export async function measureStall(
	context: StepContext,
	developer: DeveloperConversation,
	options: StallMeasurementOptions,
): Promise<StallMeasurement | null> {
	const prompt = developer.resize(options.tokens);
	const backgroundResponses: Promise<Completion>[] = [];
	for (let replica = 0; replica < options.replicas; replica++) {
		// With session-based routing (not least-loaded or round-robin), the same headers put the first response on the
		// replica that will get the prompt.
		const headers = replica === 0 ? getPromptHeaders(prompt) : createSessionHeaders(developer.agent);
		await new Promise<unknown>(resolveStarted => {
			const reply = sendShortPrompt(context, phase, {
				maxTokens: backgroundOutputTokens,
				headers,
				onFirstOutput: () => resolveStarted(null),
			});
			backgroundResponses.push(reply);
			reply.then(resolveStarted);
		});
	}
	const coldResponse = await sendUnmeasured(context, developer, prompt, phase);
	const streamedResponses = (await Promise.all(backgroundResponses)).filter(
		reply => reply.outcome === 'ok' && !reply.buffered,
	);
	const worstResponse = findMaxBy(streamedResponses, reply => reply.stall_s);
	if (!worstResponse?.stall_s || worstResponse.first_s === null) return null;

	const expectedDecode_s =
		((worstResponse.usage.output ?? worstResponse.estimatedOutputTokens) - 1) / options.alone_tok_s;
	const delay_s = Math.max(0, worstResponse.last_s - worstResponse.first_s - expectedDecode_s);
	// With one slot, or a response that ended early, the two requests never overlapped.
	const hasNoOverlap =
		worstResponse.last_s <= (coldResponse.first_s ?? coldResponse.last_s) && delay_s < expectedDecode_s / 2;
	return hasNoOverlap
		? null
		: {prompt_tokens: prompt.tokens, prefill_s: getTtft(coldResponse), stall_s: worstResponse.stall_s, delay_s};
}
