import {expect, test} from 'vitest';
import {runCli} from '../helpers/cli.js';
import {respondWithText} from '../helpers/engines.js';
import {startTestServer} from '../helpers/loop.js';
import {getTestClock} from '../helpers/virtual-clock.js';

const tokensPerSecond = 20;

const formatMetrics = {
	llamacpp: ({tokenCount, runningCount}) => [
		`llamacpp:requests_processing ${runningCount}`,
		`llamacpp:tokens_predicted_total ${tokenCount}`,
		`llamacpp:tokens_predicted_seconds_total ${tokenCount / tokensPerSecond}`,
	],
	sglang: ({tokenCount, runningCount, elapsedSeconds}) => [
		`sglang:num_running_reqs ${runningCount}`,
		`sglang:generation_tokens_total ${tokenCount}`,
		`sglang:inter_token_latency_seconds_sum ${elapsedSeconds}`,
		`sglang:inter_token_latency_seconds_count ${Math.round(elapsedSeconds * tokensPerSecond)}`,
	],
};

/** The output rate of a 20 s watch. Each response is `[start, end]` in seconds and is counted at its end. */
async function measureOutputRate(owner, responses) {
	const startTime = getTestClock().now();
	function metrics(call) {
		const elapsedSeconds = getTestClock().now() - startTime;
		const completed = responses.filter(([, end]) => end <= elapsedSeconds);
		const tokenCount = completed.reduce((total, [start, end]) => total + (end - start) * tokensPerSecond, 1000);
		const runningCount = responses.filter(([start, end]) => start <= elapsedSeconds && elapsedSeconds < end).length;
		return respondWithText(...formatMetrics[owner]({tokenCount, runningCount, elapsedSeconds}))(call);
	}
	const server = await startTestServer({entry: {owned_by: owner}, routes: {'/metrics': metrics}});
	const {stdout} = await runCli(['watch', '--url', server.url, '--duration', '20', '--json']);
	return JSON.parse(stdout).watch.periods.overall.output_tok_s;
}

const createConsecutiveResponses = () => Array.from({length: 15}, (_, index) => [index * 2 - 1.5, index * 2 + 0.5]);

test.each(
	['llamacpp', 'sglang'].flatMap(owner => [
		[
			owner,
			'began long before the watch',
			[
				[-90, 10],
				[10, 110],
			],
		],
		[owner, 'began long before the watch, and the server is then idle', [[-90, 10]]],
		[owner, 'outlasts the watch', [[-5, 100]]],
	]),
)('%s: the output rate is unknown when a response %s', async (owner, _, responses) => {
	expect(await measureOutputRate(owner, responses)).toBeNull();
});

test.each([
	['short consecutive responses', createConsecutiveResponses(), 20],
	['one response inside the watch', [[4.5, 14.5]], 10],
	['an idle server', [], 0],
])('the output rate is measured for %s', async (_, responses, expectedRate) => {
	expect(await measureOutputRate('llamacpp', responses)).toBeCloseTo(expectedRate, 0);
});
