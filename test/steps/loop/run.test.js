import {expect, test} from 'vitest';
import {resultSchema} from '../../../source/results/schema.ts';
import {runLoop, startTestServer} from '../../helpers/loop.js';

test("token counts and hits are the server's own, request by request", async () => {
	const mock = await startTestServer({cache: true});
	const {status, result} = await runLoop(mock);
	expect(status).toBe(0);
	expect(resultSchema.parse(result).status).toBe('complete');
	expect(result.requests.map(request => [request.prompt_tokens, request.cached_tokens, request.output_tokens])).toEqual(
		mock.measured.map(request => [request.promptTokens, request.cachedTokens, request.outputTokens]),
	);
	expect(result.requests).toHaveLength(3);
});
