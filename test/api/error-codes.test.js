import {describe, expect, test} from 'vitest';
import {classifyFailure, parseContextLengthFromError} from '../../source/api/protocols/error-classification.ts';
import {getScriptedCompletion, openTestTarget, sendChatRequest} from '../helpers/client.js';
import {getFindingCodes, runLoop, startTestServer} from '../helpers/loop.js';

/** With status 200, the error comes inside a stream. */
const respondWithError = (status, error) => call => {
	const body = {error: typeof error === 'string' ? {message: error} : error};
	return status === 200 ? call.send(body) : call.json(status, body);
};

test.each([
	[400, "This model's maximum context length is 4096 tokens. However, your request has 5000 input tokens.", 4096],
	[400, "You passed 5000 input tokens. However, the model's context length is only 4096 tokens.", 4096],
	[400, 'max_tokens=5000 cannot be greater than max_model_len=4096. Please request fewer output tokens.', 4096],
	[400, "The input (5000 tokens) is longer than the model's context length (4096 tokens).", 4096],
	[200, 'Input length (5000 tokens) exceeds the maximum allowed length (4096 tokens).', 4096],
	[400, 'request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it', 4096],
	[400, 'The sum of prompt length (5000), query length (0) should not exceed max_num_tokens (4096)', 4096],
	[422, '`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000 `inputs` tokens', 4096],
	[422, '`inputs` must have less than 4096 tokens. Given: 5000', 4096],
	[200, 'Cannot keep 5000 tokens, as the model is loaded with context length of only 4096 tokens', 4096],
	[400, 'prompt is too long: 5000 tokens > 4096 maximum', 4096],
	[400, 'The input token count (5000) exceeds the maximum number of tokens allowed (4096).', 4096],
	[400, "This model's maximum prompt length is 4096 but the request contains 5000 tokens.", 4096],
	[400, 'Input tokens exceed the configured limit of 4,096 tokens.', 4096],
	[400, 'Range of input length should be [1, 4096]', 4096],
	[400, "This model's maximum context length is 4096 tokens. However, your prompt contains 90000 characters.", 4096],
	[400, 'The maximum context length is 4096 tokens. Received Model Group=phi-3-mini-4k', 4096],
	[400, 'The maximum context length is 128K tokens.', null],
	[413, 'The body is over the limit of 100.5 MB', null],
	[400, 'A context length of 5000 tokens exceeds what this deployment takes', null],
	[400, 'Input is too long for requested model.', null],
	[400, 'Please reduce the length of the messages or completion.', null],
	[500, 'ContextWindowExceededError: the upstream server refused', null],
	[400, {message: 'Bad request', code: 'context_length_exceeded'}, null],
	[200, {message: 'Bad request', type: 'exceed_context_size_error'}, null],
	[400, {message: 'Provider returned error', metadata: {raw: 'prompt is too long'}}, null],
	[413, 'The body is over the limit of 1048576 bytes', null],
])('%i %j exceeds the context length', async (status, error, contextLength) => {
	const completion = await getScriptedCompletion(respondWithError(status, error));
	expect([classifyFailure(completion), parseContextLengthFromError(completion)]).toEqual([
		'over_window',
		contextLength,
	]);
});

test.each([
	[500, 'Context size has been exceeded.', 'pool_full'],
	[200, 'Context size has been exceeded.', 'pool_full'],
	[429, 'Too many tokens, please wait before trying again.', 'rate_limited'],
	[413, 'Request too large on tokens per minute (TPM): Limit 6000, Requested 9000', 'rate_limited'],
	[200, {message: 'Slow down', code: 429}, 'rate_limited'],
	[400, 'The request took too long', 'rejected'],
	[400, 'max_tokens is too large: 9000. This model supports at most 4096 completion tokens.', 'rejected'],
	[504, 'The prompt is too long in the queue', 'server_error'],
	[500, 'context deadline exceeded', 'server_error'],
	[500, 'CUDA out of memory. Try a lower max_model_len, such as 4096, or a smaller context length.', 'server_error'],
	[200, 'boom', 'bad_reply'],
])('%i %j is %s', async (status, error, code) => {
	expect(classifyFailure(await getScriptedCompletion(respondWithError(status, error)))).toBe(code);
});

test('a rejection is classified even when its message is redacted', async () => {
	const {url} = await startTestServer({reply: respondWithError(400, 'The maximum context length is 4096 tokens.')});
	const completion = await sendChatRequest(
		(await openTestTarget({url, header: ['x-kind: context', 'x-size: 4096']})).server,
	);
	expect(completion.error).toBe('HTTP 400: The maximum [hidden] length is [hidden] tokens.');
	expect([classifyFailure(completion), parseContextLengthFromError(completion)]).toEqual(['over_window', 4096]);
});

test('Retry-After is read as seconds or as a date', async () => {
	const getRetryAfter = async value =>
		(await getScriptedCompletion(call => call.text(429, '', {'retry-after': value}))).retryAfter_s;
	expect([await getRetryAfter('7'), await getRetryAfter('soon')]).toEqual([7, null]);
	expect(await getRetryAfter(new Date(Date.now() + 3_600_000).toUTCString())).toBeGreaterThan(3000);
});

describe('a server that reports a context length of 32,768 tokens and accepts 2,500', () => {
	test.each([
		['names its limit', 'Input length exceeds the maximum allowed length (2500 tokens).', 2500],
		['names none', 'The prompt is too long.', 3007],
	])('and %s has its longer turns skipped, and the context length is lowered', async (_, message, contextLength) => {
		const handleRequest = call => (call.promptTokens > 2500 ? respondWithError(400, message)(call) : call.stream());
		const mock = await startTestServer({entry: {max_model_len: 32_768}, reply: handleRequest});
		const step = {first_turn_tokens: 1000, growth_tokens: 1000, turns: 5, mode: ['warm', 'cold']};
		const {status, result} = await runLoop(mock, {step});
		expect([status, mock.measured.length, result.server.window]).toEqual([0, 5, contextLength]);
		expect(result.levels.map(level => [level.requests_failed, level.requests_over_window])).toEqual([
			[0, 3],
			[0, 3],
		]);
		expect(result.findings.find(({code}) => code === 'over_window').message).toMatch(
			/32,768.*accepts at most [23],\d{3}/,
		);
	});
});

test('failures are explained by their code, and a full KV cache skips no turn', async () => {
	const errorHandlers = [
		respondWithError(500, 'Context size has been exceeded.'),
		respondWithError(500, 'no route for turnscope'),
	];
	const mock = await startTestServer({reply: call => (errorHandlers[call.index] ?? (() => call.stream()))(call)});
	const {result} = await runLoop(mock);
	expect(result.requests.map(request => request.fault)).toEqual(['pool_full', 'server_error', null]);
	expect(getFindingCodes(result)).not.toContain('over_window');
	// The denominator includes the unmeasured requests.
	expect(mock.calls.filter(call => call.promptTokens)).toHaveLength(14);
	expect(result.findings.find(({code}) => code === 'requests_failed')).toMatchObject({
		message: '1 of 14 requests failed (7.1%): 1 × HTTP 500: no route for turnscope.',
		advice: expect.not.stringContaining('ulimit'),
	});
});
