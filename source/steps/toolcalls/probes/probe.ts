import type {Completion} from '../../../api/protocols/completion.ts';
import type {Conversation} from '../../../api/protocols/conversation.ts';
import {isOverContextLength} from '../../../api/protocols/error-classification.ts';
import type {GenerationOptions, ServerSession} from '../../../server/session.ts';
import {summarizeResponse} from '../responses.ts';
import type {ParserProbe} from '../schema.ts';

export type ProbeRequestOptions = Pick<GenerationOptions, 'stream' | 'thinking' | 'fields'>;

/** Context passed to each parser probe. */
export type ParserProbeContext = {
	session: ServerSession;
	/** Sends `prompt` streamed and without reasoning, unless `options` overrides that. */
	sendPrompt(prompt: Conversation, options?: ProbeRequestOptions): Promise<Completion>;
	/** Whether a simple tool call is parsed correctly. If it is not, a failing edge case proves nothing. */
	canParseSimpleCall(): Promise<boolean>;
	/** Whether a call that is correct when streamed is also tested non-streamed. Agents always stream. */
	testsNonStreamed: boolean;
};

export type ParserProbeResult = Pick<ParserProbe, 'outcome' | 'detail'>;

export type ParserProbeFunction = (context: ParserProbeContext) => Promise<ParserProbeResult>;

const createResultFactory =
	(outcome: ParserProbeResult['outcome']) =>
	(detail: string): ParserProbeResult => ({outcome, detail});

export const createPassResult = createResultFactory('pass');
export const createEngineErrorResult = createResultFactory('engine_fault');
export const createModelErrorResult = createResultFactory('model_fault');
export const createUnexplainedResult = createResultFactory('unexplained');
export const createUnknownResult = createResultFactory('unknown');

export const simpleCallFailedResult = createUnknownResult('even a plain tool call does not arrive as requested');

export const describeResponse = (reply: Completion): string =>
	reply.outcome === 'ok' ? summarizeResponse(reply) : `an error (${reply.error})`;

/** HTTP statuses that a server returns for output it cannot parse. An in-stream error has status 200. */
const parserErrorStatuses = [200, 400, 422, 500];

export const isPossibleParserError = (reply: Completion): boolean =>
	reply.outcome === 'error' &&
	parserErrorStatuses.includes(reply.status ?? 0) &&
	reply.transportErrorKind === null &&
	!isOverContextLength(reply);

/**
 * Returns an 'unknown' result for a response that is no evidence about the parser, such as a busy server's error;
 * otherwise null.
 */
export function classifyUnusableResponse(reply: Completion): ParserProbeResult | null {
	if (reply.outcome === 'ok')
		return reply.finishReason === 'length' ? createUnknownResult('the model ran out of tokens') : null;
	return isPossibleParserError(reply) ? null : createUnknownResult(`the request failed: ${reply.error}`);
}

/** A failure is attributed to the engine only if it occurs this many times in a row. */
const confirmationCount = 4;

/** Whether a failure that was observed once recurs in every one of the remaining `confirmationCount` rounds. */
export async function isReproduced(isObserved: (round: number) => Promise<boolean>): Promise<boolean> {
	for (let round = 1; round < confirmationCount; round++) if (!(await isObserved(round))) return false;
	return true;
}
