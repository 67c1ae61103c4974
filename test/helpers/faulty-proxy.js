import {request} from 'node:http';
import {startTestServer} from './loop.js';

/**
 * Starts a proxy to `upstream`. `intercept(call, inFlightCount)` can respond to a generation request itself, and then
 * returns true. `editEvent(event, call)` returns a stream event to forward, or null to drop it.
 */
export function startFaultyProxy(upstream, {intercept = () => false, editEvent = event => event}) {
	let inFlightCount = 0;

	function editFrame(frame, call) {
		const data = /^data: (\{.*)$/m.exec(frame)?.[1];
		const event = data && editEvent(JSON.parse(data), call);
		if (!data) return `${frame}\n\n`;
		return event ? `${frame.replace(data, () => JSON.stringify(event))}\n\n` : '';
	}

	function forwardCall(call) {
		const {method, url} = call.request;
		const options = {method, headers: {'content-type': 'application/json'}, agent: false};
		const upstreamRequest = request(upstream.url + url, options, async response => {
			const contentType = response.headers['content-type'] ?? 'text/plain';
			call.response.writeHead(response.statusCode, {'content-type': contentType}).flushHeaders();
			if (!contentType.includes('event-stream')) return response.pipe(call.response);
			let pendingText = '';
			response.setEncoding('utf8').on('data', text => {
				const frames = (pendingText + text).split('\n\n');
				pendingText = frames.pop();
				call.response.write(frames.map(frame => editFrame(frame, call)).join(''));
			});
			response.on('end', () => call.response.end());
		});
		upstreamRequest.on('error', () => call.response.destroy()).end(call.body && JSON.stringify(call.body));
		call.closed.then(() => upstreamRequest.destroy());
	}

	return startTestServer({
		before(call) {
			call.isGeneration = /completions|messages|responses/.test(call.path);
			if (call.isGeneration && intercept(call, inFlightCount)) return true;
			if (call.isGeneration) {
				inFlightCount++;
				call.closed.then(() => inFlightCount--);
			}
			forwardCall(call);
			return true;
		},
	});
}
