import {afterAll, beforeAll, expect} from 'vitest';
import {startLoop} from '../helpers/loop.js';

const loopSizes = {turns: 6, first_turn_tokens: 2000, growth_tokens: 500, output_tokens: 32};

/** Each turn hits the previous turn's prompt (2,000 to 4,000 tokens): 15,000 cached tokens of the 19,500 sent. */
export const expectedWarmHitRate = 15_000 / 19_500;

/** Starts a server before the tests of the enclosing `describe` and stops it after them. */
export function useServer(startServer) {
	const server = {};
	beforeAll(async () => {
		Object.assign(server, await startServer());
	});
	afterAll(() => server.stop?.());
	return server;
}

export async function runEngineLoop(engine, step) {
	const {status, stdout, stderr, result} = await startLoop(engine, {step: {...loopSizes, ...step}}).done;
	expect(status, stdout + stderr).toBe(0);
	return {result, levels: result.loops[0]?.levels};
}
