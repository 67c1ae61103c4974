import type {Completion} from '../../../api/protocols/completion.ts';
import {computeMedian, computeRatio} from '../../../base/statistics.ts';
import {generateNonce} from '../../../prompts/nonce.ts';
import {findMaxBy} from '../../../schema/rule.ts';
import type {GenerationOptions} from '../../../server/session.ts';
import {waitForRetryAfter} from '../../retry-after.ts';
import {getPeakConcurrency} from '../../slots.ts';
import type {StepContext} from '../../workload.ts';
import type {ServerCalibration} from '../schema.ts';
import {createSessionHeaders, type TeamAgent} from './developer.ts';
import {CalibrationError, maxAttempts} from './unmeasured.ts';

/** A batch is timed over `maxTokens` tokens, or over fewer if those would take more than a second. */
const timingLimits = {maxTokens: 64, minTokens: 24, seconds: 1};

export const getTimedTokenCount = (tok_s: number): number =>
	Math.round(Math.max(timingLimits.minTokens, Math.min(timingLimits.maxTokens, tok_s * timingLimits.seconds)));

const maxStreams = 64;
const streamGrowthFactor = 4;

/** If less than this fraction of the sent streams ran concurrently, some were queued. */
const minConcurrentRatio = 0.8;

/** For a buffered response, the rate is computed over the end-to-end time. */
const getDecodeRate = ({decode_tok_s, usage, estimatedOutputTokens, last_s, sent_s}: Completion): number | null =>
	decode_tok_s ?? computeRatio(usage.output ?? estimatedOutputTokens, last_s - sent_s);

/** Requests a long response to a very short prompt. */
export function sendShortPrompt(
	{session, warmUp, signal}: StepContext,
	phase: string,
	options: GenerationOptions,
): Promise<Completion> {
	const content = `${generateNonce()}\nDescribe each planet at length.`;
	const mergedOptions = {forced: true, thinking: false, allowEmpty: true, signal, ...options};
	return warmUp(session.sendRequest({messages: [{role: 'user', content}]}, mergedOptions), phase);
}

/** Sends `batchSize` requests at once and waits for any Retry-After. Retries if none succeeded. */
async function sendBatch(context: StepContext, batchSize: number, sendRequest: () => Promise<Completion>) {
	for (let attempt = 1; ; attempt++) {
		const responses = await Promise.all(Array.from({length: batchSize}, sendRequest));
		const delayedResponse = findMaxBy(responses, response => response.retryAfter_s);
		if (delayedResponse) await waitForRetryAfter(delayedResponse, context);
		const isFinal = responses.some(({outcome}) => outcome === 'ok' || outcome === 'timeout');
		if (isFinal || attempt === maxAttempts || context.signal.aborted) return responses;
	}
}

type DecodeMeasurementLimits = {maxDevelopers: number; minDecode_tok_s: number};

/**
 * Measures the decode rate at increasing batch sizes, until the slots are exhausted or the rate is far below
 * `minDecode_tok_s`.
 */
export async function measureDecode(
	context: StepContext,
	agent: TeamAgent,
	{maxDevelopers, minDecode_tok_s}: DecodeMeasurementLimits,
): Promise<Pick<ServerCalibration, 'decode' | 'slots'>> {
	const {slots: reportedSlots} = context.session.server;
	const streamLimit = Math.min(maxStreams, maxDevelopers, reportedSlots ?? maxStreams);
	const decode: ServerCalibration['decode'] = [];
	let observedLimit: number | null = null;
	for (let batchSize = 1; !context.signal.aborted;) {
		const maxTokens = getTimedTokenCount(decode.at(-1)?.tok_s ?? Number.POSITIVE_INFINITY);
		const sendRequest = () =>
			sendShortPrompt(context, 'measuring decoding', {maxTokens, headers: createSessionHeaders(agent)});
		const replies = await sendBatch(context, batchSize, sendRequest);
		const succeededResponses = replies.filter(reply => reply.outcome === 'ok');
		if (decode.length === 0 && succeededResponses.length === 0 && !context.signal.aborted)
			throw new CalibrationError(`a request failed while measuring decoding: ${replies[0]?.error}`);
		const tok_s = computeMedian(succeededResponses.map(getDecodeRate));
		if (!tok_s) break;
		const isStreamed = succeededResponses.some(reply => reply.decode_tok_s !== null);
		const streams = isStreamed ? getPeakConcurrency(succeededResponses) : succeededResponses.length;
		decode.push({streams, context_tokens: 0, tok_s});
		// Short responses can fail to overlap by chance, so the same concurrency limit must be observed twice.
		if (streams === observedLimit) return {decode, slots: reportedSlots ?? streams};
		const isQueued: boolean =
			reportedSlots === null && streams < batchSize * minConcurrentRatio && observedLimit === null;
		if (!isQueued && (observedLimit !== null || batchSize >= streamLimit || tok_s < minDecode_tok_s / 2)) break;
		observedLimit = isQueued ? streams : null;
		batchSize = isQueued ? streams * 2 + 1 : Math.min(streamLimit, batchSize * streamGrowthFactor);
	}
	return {decode, slots: reportedSlots};
}
