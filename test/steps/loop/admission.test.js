import {expect, test} from 'vitest';
import {getFindingCodes, runLoop, startTestServer} from '../../helpers/loop.js';

const rejections = [
	[503, 'The engine is currently busy and cannot accept new requests.', '--max-num-queued-reqs'],
	[503, 'The engine has reached its prefill token backlog limit.', '--max-num-queued-tokens'],
	[503, 'The request queue is full.', '--max-queued-requests'],
	[200, 'The request queue is full.', '--max-queued-requests'],
	[503, 'server busy, please try again.  maximum pending requests exceeded', 'OLLAMA_MAX_QUEUE'],
	[429, 'Too many concurrent calls for this key', 'limit of the gateway'],
];

/** Admits two requests at a time. With status 200, the rejection is an event in the stream. */
function startLimitedServer(status, message) {
	let activeCount = 0;
	async function reply(call) {
		if (activeCount >= 2) {
			if (status !== 200) return call.json(status, {error: {message}});
			call.send({error: {message, code: 503}});
			return call.response.end();
		}
		activeCount++;
		await call.stream({ttft_ms: 20});
		activeCount--;
	}
	return startTestServer({cache: true, reply});
}

test.each(rejections)(
	'a load rejected with %i %j is admission control, and names %s',
	async (status, message, setting) => {
		const {result} = await runLoop(await startLimitedServer(status, message), {step: {agents: 4}});
		expect(getFindingCodes(result)).not.toContain('requests_failed');
		const finding = result.findings.find(({code}) => code === 'rate_limited');
		expect(finding).toMatchObject({severity: 'error', advice: expect.stringContaining(setting)});
		expect(finding.message).toMatch(/admission control/i);
		expect(result.verdict).toMatch(status === 429 ? /rate-limited/ : /admission control/i);
		expect(finding.message.includes('HTTP 429')).toBe(status === 429);
	},
);

test.each(rejections)('a capacity search that meets %i %j names %s', async (status, message, setting) => {
	const {result} = await runLoop(await startLimitedServer(status, message), {step: {agents: 'auto', max_agents: 6}});
	expect(result.capacity).toMatchObject({measured_agents: 2, limit: 'admission'});
	expect(result.verdict).toContain('admission control');
	expect(getFindingCodes(result)).not.toContain('requests_failed');
	expect(result.findings.find(({code}) => code === 'capacity_limit').advice).toContain(setting);
});

test('any other 503 is a server failure', async () => {
	const {result} = await runLoop(await startLimitedServer(503, 'no healthy upstream'), {step: {agents: 4}});
	expect(getFindingCodes(result)).toContain('requests_failed');
	expect(getFindingCodes(result)).not.toContain('rate_limited');
});
