/**
 * Measures the server under light load to fit a performance model. The two long prompts are developers' conversations
 * and are reused afterwards.
 */
import type {CacheOutcome} from '../../shared/cache-test/schema.ts';
import type {StepContext} from '../../workload.ts';
import type {CalibrationSamples, PrefillSample} from '../model/fit.ts';
import type {TeamWorkloadSource} from '../work/workload-source.ts';
import {type DeveloperConversation, getMinContextTokens, getMinGrowthTokens} from './developer.ts';
import {getTimedTokenCount, measureDecode} from './measure-decode.ts';
import {measureStall} from './measure-stall.ts';
import {CalibrationError, getTtft, sendUnmeasured} from './unmeasured.ts';

/** Prompt sizes, as fractions of the range from the shortest prompt to the longest. */
const prefillSizeFractions = [0, 0.1, 0.3, 0.6, 1];

type CalibrationOptions = {
	traffic: TeamWorkloadSource;
	cache: CacheOutcome;
	replicas: number;
	maxDevelopers: number;
	minDecode_tok_s: number;
};

/**
 * Grows one conversation to the maximum context. A minimal increment after each large one measures the per-request
 * overhead.
 */
async function measurePrefill(
	context: StepContext,
	developer: DeveloperConversation,
	{traffic, cache}: CalibrationOptions,
) {
	const growthTokens = getMinGrowthTokens(developer.agent);
	const minTokens = getMinContextTokens(developer.agent);
	const maxTokens = Math.max(minTokens, (traffic.description.context_tokens[1] ?? 0) - growthTokens * 2);
	const samples: PrefillSample[] = [];
	async function extendToTokens(tokens: number): Promise<void> {
		const sentTokens = cache === 'off' ? 0 : developer.tokens;
		const prompt = developer.resize(tokens);
		const reply = await sendUnmeasured(context, developer, prompt, 'measuring prefill');
		const cachedTokens = reply.usage.cached ?? sentTokens;
		samples.push({from: Math.min(cachedTokens, prompt.tokens - 1), to: prompt.tokens, ttft_s: getTtft(reply)});
	}
	for (const fraction of prefillSizeFractions) {
		await extendToTokens(Math.max(developer.tokens + growthTokens, minTokens + fraction * (maxTokens - minTokens)));
		if (cache !== 'off' && developer.tokens < maxTokens + growthTokens)
			await extendToTokens(developer.tokens + growthTokens);
	}
	// Drop the first sample, whose cached tokens are unknown if the server does not report them.
	return samples.slice(1);
}

export async function calibrateServer(
	context: StepContext,
	developers: [DeveloperConversation, DeveloperConversation],
	options: CalibrationOptions,
): Promise<CalibrationSamples> {
	const [longDeveloper, stallDeveloper] = developers;
	const {decode, slots} = await measureDecode(context, longDeveloper.agent, options);
	const alone_tok_s = decode[0]?.tok_s;
	if (context.signal.aborted) throw new CalibrationError();
	if (!alone_tok_s) throw new CalibrationError('the server sent no output to a short prompt');

	const prefill = await measurePrefill(context, longDeveloper, options);
	const prompt = longDeveloper.resize(longDeveloper.tokens + getMinGrowthTokens(longDeveloper.agent));
	const maxTokens = Math.max(2, Math.min(getTimedTokenCount(alone_tok_s), options.traffic.maxOutputTokens));
	const longContextResponse = await sendUnmeasured(context, longDeveloper, prompt, 'measuring decoding', {maxTokens});
	if (longContextResponse.decode_tok_s)
		decode.push({streams: 1, context_tokens: prompt.tokens, tok_s: longContextResponse.decode_tok_s});

	const tokens = options.traffic.description.mean_context_tokens;
	const stall =
		slots === 1 ? null : await measureStall(context, stallDeveloper, {tokens, replicas: options.replicas, alone_tok_s});
	return {prefill, decode, slots, stall};
}
