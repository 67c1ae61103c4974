/** Checks that the server processed each prompt in full. */
import type {Clock} from '../../base/clock.ts';
import {formatCount} from '../../base/format.ts';
import type {Advice} from '../../schema/server.ts';
import type {RequestChecks} from '../../schema/tap-checks.ts';
import type {PromptCountStatus} from './prompt-count.ts';

/** Tokenizing costs server CPU, so each API has one prompt tokenized per interval while the counts agree. */
const tokenizeInterval_s = 600;
/** The conversion of a request for the tokenizer can differ from the engine's own by this much. */
const tokenizeTolerance = {ratio: 0.05, tokens: 64};

export type SentPrompt = {
	api: string;
	status: PromptCountStatus;
	countedTokens: number | null;
	/** Size of the system prompt, tools and history. */
	characters: number;
	/** Asks the engine's tokenizer for the prompt's length. Null if that length is not comparable with the count. */
	tokenize: (() => Promise<number | null>) | null;
};

export function createPromptChecker(clock: Pick<Clock, 'now'>, getAdvice: () => Advice) {
	const nextTokenize_s = new Map<string, number>();

	function createShortfall(countedTokens: number, expectedText: string): RequestChecks {
		const description = `the server counted only ${formatCount(countedTokens)} tokens ${expectedText}`;
		const fix = `${getAdvice().growWindow}. If the prompts fit, look for a proxy or a chat template that drops a part.`;
		return {prompts: {description, fix}};
	}

	return async ({api, status, countedTokens, characters, tokenize}: SentPrompt): Promise<RequestChecks> => {
		if (countedTokens === null || status === 'unknown' || status === 'impossible') return {};
		if (status === 'too_low') return createShortfall(countedTokens, `for ${formatCount(characters)} characters`);
		if (!tokenize || clock.now() < (nextTokenize_s.get(api) ?? 0)) return {prompts: null};
		nextTokenize_s.set(api, clock.now() + tokenizeInterval_s);
		const expectedTokens = (await tokenize().catch(() => null)) ?? 0;
		if (countedTokens >= expectedTokens * (1 - tokenizeTolerance.ratio) - tokenizeTolerance.tokens)
			return {prompts: null};
		nextTokenize_s.delete(api);
		return createShortfall(countedTokens, `of the ${formatCount(expectedTokens)} that its tokenizer finds`);
	};
}
