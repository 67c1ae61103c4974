import {createRandom} from '../base/random.ts';
import {createTextGenerator, createTokenIdGenerator, type RawPromptGenerator} from '../prompts/plain.ts';
import {generateToolOutput} from '../prompts/tool-output.ts';
import {isRejection} from '../server/session.ts';
import type {StepContext} from './workload.ts';

const sampleCharacters = 12_000;
const probeTokens = 24;

/**
 * Returns a prompt generator for the completions endpoint. Token ids give exact sizes and skip server-side
 * tokenization; text is used if the server does not return or accept ids.
 */
export async function createCompletionPromptGenerator(
	context: StepContext,
	maxPromptTokens: number,
): Promise<RawPromptGenerator<number[] | string>> {
	const {session} = context;
	const random = createRandom(context.seed);
	const sample = await session.tokenize(generateToolOutput(sampleCharacters, random).join('\n'));
	// Skip the first id, which may be the BOS token.
	const generatePrompt = createTokenIdGenerator(sample?.ids.slice(1) ?? [], random);
	const generationOptions = {maxTokens: 1, stream: false, allowEmpty: true};
	const probeResponse =
		generatePrompt &&
		(await context.warmUp(session.sendRequest({prompt: generatePrompt(probeTokens)}, generationOptions)));
	if (
		generatePrompt &&
		probeResponse?.outcome === 'ok' &&
		Math.abs((probeResponse.usage.prompt ?? probeTokens) - probeTokens) <= 1
	)
		return generatePrompt;

	if (probeResponse && isRejection(probeResponse)) session.audit.markExpected([probeResponse]);
	return createTextGenerator((await context.createPromptBuilder(maxPromptTokens)).corpus, random);
}
