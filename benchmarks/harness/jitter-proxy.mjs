import {once} from 'node:events';
import {createServer, request} from 'node:http';
import {setTimeout as sleep} from 'node:timers/promises';

/**
 * Pareto-distributed delay: 10% of requests are delayed by at least 30 ms; 10% of those delays reach 0.3 s and 1% reach
 * 3 s.
 */
const jitter = {share: 0.1, shortestMs: 30, longestMs: 30_000};

async function injectRandomDelay() {
	if (Math.random() >= jitter.share) return;
	await sleep(Math.min(jitter.longestMs, jitter.shortestMs / (1 - Math.random())));
}

/** Starts a loopback proxy to the HTTP server at `url` that injects random delays before a response and mid-stream. */
export async function startJitterProxy(url) {
	const target = new URL(url.includes('://') ? url : `http://${url}`);
	const proxy = createServer({noDelay: true}, async (incoming, outgoing) => {
		const {method, headers} = incoming;
		if (method === 'POST') await injectRandomDelay();
		const upstreamRequest = request(target, {method, path: incoming.url, headers: {...headers, host: target.host}});
		try {
			const [upstreamResponse] = await once(incoming.pipe(upstreamRequest), 'response');
			outgoing.writeHead(upstreamResponse.statusCode, upstreamResponse.headers);
			let chunkCount = 0;
			for await (const chunk of upstreamResponse) {
				chunkCount++;
				if (chunkCount === 5) await injectRandomDelay();
				outgoing.write(chunk);
			}
			outgoing.end();
		} catch (error) {
			outgoing.destroy(error);
		}
	});
	await once(proxy.listen(0, '127.0.0.1').unref(), 'listening');
	return `http://127.0.0.1:${proxy.address().port}${target.pathname}`;
}
