import {onTestFinished} from 'vitest';
import {requestCompletion} from '../../source/api/protocols/generate.ts';
import {buildTargetOptions} from '../../source/cli/target-options.ts';
import {openTarget} from '../../source/server/target.ts';
import {startTestServer} from './loop.js';
import {getTestClock} from './virtual-clock.js';

/** Opens an in-process target for `flags`, and closes it when the test ends. */
export async function openTestTarget(flags, environment = {}) {
	const target = await openTarget(buildTargetOptions(flags, {environment}), {
		clock: getTestClock(),
		signal: new AbortController().signal,
	});
	onTestFinished(target.close);
	return target;
}

const requestBody = JSON.stringify({messages: [{role: 'user', content: 'Hello'}], max_tokens: 8, stream: true});

/** Sends one streamed chat request whose `max_tokens` is large enough for the mock server to count it as measured. */
export const sendChatRequest = (http, options) =>
	requestCompletion(http, `${http.address.api}/chat/completions`, requestBody, {
		stream: true,
		keepText: true,
		timeout_s: 60,
		...options,
	});

/** Returns the client's parsed completion for a scripted response, with the mock server's request record as `call`. */
export async function getScriptedCompletion(responseHandler, options) {
	const mock = await startTestServer({reply: responseHandler});
	const {server} = await openTestTarget({url: mock.url});
	return {...(await sendChatRequest(server, options)), call: mock.measured[0]};
}
