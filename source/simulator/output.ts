import {createRandom, type Random} from '../base/random.ts';
import type {ModelIntent} from './model.ts';
import {reasoningMarkup} from './template.ts';
import {specialTokenIds, type Token, tokenizeText} from './tokenizer.ts';
import {type OutputFragment, type OutputSpan, parseCalls, type ToolParserContext} from './tool-parser.ts';

/** `fragments` is the output of the server's parsers for this token. If absent, the token is plain text. */
export type OutputToken = Token & {fragments?: OutputFragment[]};
export type ModelOutput = {tokens: OutputToken[]; finish: 'stop' | 'length' | 'tool_calls'};
type OutputLengthLimits = {minTokens: number; maxTokens: number};

export const endOfSequenceToken: OutputToken = {id: specialTokenIds.end, text: ''};

export const getTokenFragments = ({text, fragments}: OutputToken): OutputFragment[] =>
	fragments ?? [{kind: 'text', text}];

const sentenceParts = [
	'The parser|A worker thread|This module|The build script|Our scheduler|Each handler|The test runner|That helper|One background process|The client library|Your migration|A small wrapper',
	'reads|validates|rewrites|skips|collects|sorts|stores|compares|reports|merges|copies|inspects',
	'the open files|every pending request|its own settings|stale cache entries|the last few records|all changed paths|incoming messages|any missing fields|both lookup tables|the saved session|nested folders|unused imports',
	'before the next step begins|when a timeout occurs|after each commit|unless the queue is empty|while other tasks wait|during a clean start|once the lock is free|if nothing else has failed|without blocking anyone|as soon as input arrives|until memory runs low|on the first attempt',
].map(part => part.split('|'));

const generateSentence = (random: Random): string => `${sentenceParts.map(part => random.pickItem(part)).join(' ')}.`;
const generateParagraph = (random: Random): string => Array.from({length: 3}, () => generateSentence(random)).join(' ');

/** Tokenizes the concatenated text, so that it has the same tokens when it is sent back in the next prompt. */
function tokenizeSpans(spans: OutputSpan[]): OutputToken[] {
	let index = 0;
	let offset = 0;
	return tokenizeText(spans.map(span => span.text).join('')).map(token => {
		const fragments: OutputFragment[] = [];
		for (let remainingLength = token.text.length; remainingLength > 0;) {
			const span = spans[index] as OutputSpan;
			const text = span.text.slice(offset, offset + remainingLength);
			if (span.kind !== 'markup' && text !== '') fragments.push({kind: span.kind, text});
			remainingLength -= text.length;
			offset += text.length;
			if (offset < span.text.length) continue;
			fragments.push(...(span.releasedFragments ?? []));
			index++;
			offset = 0;
		}
		return {...token, fragments};
	});
}

function generateAnswerTokens(intent: ModelIntent, random: Random, parserContext: ToolParserContext): OutputToken[] {
	const calls = parseCalls(intent.calls, parserContext);
	const answer: OutputSpan[] =
		calls.length > 0 ? calls : [{kind: 'text', text: intent.text ?? generateParagraph(random)}];
	if (!intent.hasReasoning) return tokenizeSpans(answer);
	const reasoningSpans: OutputSpan[] = [
		{kind: 'markup', text: reasoningMarkup.before},
		{kind: 'reasoning', text: generateParagraph(random)},
	];
	const reasoningEndSpan: OutputSpan = {kind: 'markup', text: reasoningMarkup.after};
	if (calls.length > 0 && parserContext.settings.parser_faults.includes('loses_call_in_reasoning')) {
		return tokenizeSpans([
			...reasoningSpans,
			...calls.map(({text}): OutputSpan => ({kind: 'reasoning', text})),
			reasoningEndSpan,
		]);
	}
	return tokenizeSpans([...reasoningSpans, reasoningEndSpan, ...answer]);
}

/** Generates the answer, then filler text up to `minTokens`. The end-of-sequence token is counted, as in vLLM. */
export function generateOutput(
	intent: ModelIntent,
	{minTokens, maxTokens}: OutputLengthLimits,
	seed: number,
	parserContext: ToolParserContext,
): ModelOutput {
	const random = createRandom(seed);
	const tokens = generateAnswerTokens(intent, random, parserContext);
	const hasToolCalls = tokens.some(token => token.fragments?.some(fragment => fragment.kind === 'call'));
	while (tokens.length < Math.min(minTokens, maxTokens)) tokens.push(...tokenizeText(` ${generateSentence(random)}`));
	if (tokens.length >= maxTokens) return {tokens: tokens.slice(0, maxTokens), finish: 'length'};
	return {tokens: [...tokens, endOfSequenceToken], finish: hasToolCalls ? 'tool_calls' : 'stop'};
}

/** A synthetic logprob that depends only on the token ID. */
export const getLogprob = (id: number): number => -(1 + (id % 997)) / 128;

/** Returns the top `count` tokens at the position of `id` as [id, logprob] pairs, with `id` first. */
export const getTopLogprobs = (id: number, count: number): [number, number][] =>
	Array.from({length: count}, (_, rank) => [id + rank, getLogprob(id) - rank]);

/** Maps each prompt token to a value; the first is null, since it has no logprob. */
export const mapPromptTokens = <Value>(ids: number[], mapToken: (id: number) => Value): (Value | null)[] =>
	ids.map((id, index) => (index === 0 ? null : mapToken(id)));
