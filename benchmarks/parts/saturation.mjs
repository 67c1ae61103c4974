import {mean} from 'simple-statistics';
import {formatNumber} from '../harness/table.mjs';
import {runTrial} from '../harness/trial.mjs';

const offeredTokS = [50e3, 100e3, 200e3, 400e3, 800e3];
const streams = 256;
const decodeMs = 1500;
const maxLagMs = 10;

/**
 * Mean latency reported by the tool minus mean latency measured by the server. Means need no request matching, which
 * fails under a backlog.
 */
const computeLagMs = ({report, truth}) =>
	mean(report.requests.map(({e2eMs}) => e2eMs)) -
	mean(truth.requests.map(request => request.lastTokenMs - request.firstByteMs));

async function runRateSweep(bench, tool) {
	const steps = [];
	for (const rate of offeredTokS) {
		const intervalMs = (streams * 1000) / rate;
		const outputTokens = Math.round(decodeMs / intervalMs);
		const load = {streams, turns: 2, promptTokens: 512, outputTokens, intervalMs, spacingMs: 10};
		const run = await runTrial(bench, tool, load);
		steps.push({
			tokS: run.truth.peakTokS,
			lagMs: computeLagMs(run),
			fired: run.report.findings?.includes('client_saturated'),
		});
		if (steps.filter(step => step.lagMs > maxLagMs).length === 2) break;
	}
	return steps;
}

export async function measureSaturation(bench) {
	await bench.each(
		[
			...offeredTokS.map(rate => `${formatNumber(rate)} tok/s offered`),
			`Mean lag passes ${maxLagMs} ms at (tok/s)`,
			'`client_saturated` first fires at (tok/s)',
		],
		async tool => {
			const steps = await runRateSweep(bench, tool);
			const findFirstRate = predicate =>
				steps.find(predicate)?.tokS ?? `over ${formatNumber(Math.max(...steps.map(step => step.tokS)))}`;
			const formatStep = step => step && `${formatNumber(step.lagMs)} ms at ${formatNumber(step.tokS)}`;
			return [
				...offeredTokS.map((_, index) => formatStep(steps[index])),
				findFirstRate(step => step.lagMs > maxLagMs),
				tool.hasDashboard ? findFirstRate(step => step.fired) : null,
			];
		},
		['turnscope', 'before', 'floor'],
	);
}
