import {mkdtempSync} from 'node:fs';
import {join} from 'node:path';
import {setTimeout as sleep} from 'node:timers/promises';
import {median} from 'simple-statistics';
import {startClaudeTap, startFloorProxy, startLiteLlm, startNginx, startTurnscopeTap} from '../tap-proxies.mjs';
import {buildTurnBody, measureTtft, startAgentServer} from '../tap-traffic.mjs';

const proxies = {
	turnscope: startTurnscopeTap,
	before: startTurnscopeTap,
	floor: startFloorProxy,
	nginx: startNginx,
	litellm: startLiteLlm,
	'claude-tap': startClaudeTap,
};

const promptTokens = {large: 100_000, small: 2000};
const requestCounts = {large: 40, small: 15};
/** Simulated tool execution time between two requests, during which a proxy can finish deferred work. */
const pause_ms = 100;
const conversationCount = 64;
const turnCount = 4;

/** Interleaves direct and proxied requests, so that both run under the same system load. */
async function measureSequential(proxy, serverUrl, size) {
	const startSample = proxy.sample();
	const directTtfts = [];
	const proxiedTtfts = [];
	for (let turn = 0; turn < requestCounts[size]; turn++) {
		const body = buildTurnBody(size, turn, promptTokens[size]);
		await sleep(pause_ms);
		proxiedTtfts.push(await measureTtft(proxy.url, body));
		await sleep(pause_ms);
		directTtfts.push(await measureTtft(serverUrl, body));
	}
	return [median(proxiedTtfts) - median(directTtfts), (proxy.sample().cpuMs - startSample.cpuMs) / requestCounts[size]];
}

async function measureConcurrent(proxy) {
	// Some proxies load much of their code lazily on the first request.
	await measureTtft(proxy.url, buildTurnBody('first', 0, promptTokens.small));
	const startSample = proxy.sample();
	const sampler = setInterval(proxy.sample, 100).unref();
	const runConversation = async (_, conversation) => {
		for (let turn = 0; turn < turnCount; turn++) {
			await measureTtft(proxy.url, buildTurnBody(conversation, turn, promptTokens.large));
			await sleep(pause_ms);
		}
	};
	await Promise.all(Array.from({length: conversationCount}, runConversation));
	await sleep(1000);
	clearInterval(sampler);
	const {cpuMs, peakBytes} = proxy.sample();
	return [(cpuMs - startSample.cpuMs) / (conversationCount * turnCount), peakBytes / 1e6];
}

const labels = [
	'100K tokens: added to the median TTFT (ms)',
	'100K tokens: CPU time for each request (ms)',
	'2K tokens: added to the median TTFT (ms)',
	'2K tokens: CPU time for each request (ms)',
	`${conversationCount} conversations: CPU time for each request (ms)`,
	`${conversationCount} conversations: peak memory (MB)`,
];

export async function measureTap(bench) {
	const {server, url} = await startAgentServer();
	async function measureProxy(tool) {
		const proxy = await proxies[tool.name](url, mkdtempSync(join(bench.home, 'proxy-')), tool.program?.at(-1));
		tool.version ??= proxy.version;
		try {
			// The concurrent requests run first and so warm up the proxy.
			const concurrentCells = await measureConcurrent(proxy);
			return [
				...(await measureSequential(proxy, url, 'large')),
				...(await measureSequential(proxy, url, 'small')),
				...concurrentCells,
			];
		} finally {
			proxy.kill();
		}
	}
	await bench.each(labels, measureProxy, Object.keys(proxies));
	server.close();
}
