import {formatNumber} from '../harness/table.mjs';
import {runCachedTrial} from '../harness/trial.mjs';
import {accuracyLoads, buildErrorCells, buildErrorLabels} from './accuracy.mjs';

const load = accuracyLoads[16];

/** Increase of `counter` between the first request and the last token of the load. */
const getCounterDelta = ({loaded, served}, counter) => served[counter] - loaded[counter];
const getRatePerMs = (run, counter) => getCounterDelta(run, counter) / getCounterDelta(run, 'atMs');

export async function measureDashboard(bench) {
	await bench.each(
		['Dashboard CPU (% of a core)', 'Dashboard output (KB/s)', 'Whole-screen clears'],
		async tool => {
			const dashboardRun = await runCachedTrial(bench, tool, load);
			const plainRun = await runCachedTrial(bench, tool, {...load, screen: undefined});
			return [
				(getRatePerMs(dashboardRun, 'cpuMs') - getRatePerMs(plainRun, 'cpuMs')) * 100,
				getRatePerMs(dashboardRun, 'bytes'),
				getCounterDelta(dashboardRun, 'clears'),
			];
		},
		['turnscope', 'before'],
	);
	await bench.each(
		[...buildErrorLabels('16 agents, frozen terminal'), 'Length of the run, live / frozen terminal (s)'],
		async tool => {
			const dashboardRun = await runCachedTrial(bench, tool, load);
			const frozenRun = await runCachedTrial(bench, tool, {...load, screen: 'frozen'});
			if (getCounterDelta(frozenRun, 'bytes') > getCounterDelta(dashboardRun, 'bytes') / 2)
				throw new Error('the terminal did not freeze');
			return [
				...buildErrorCells(frozenRun, load),
				[dashboardRun, frozenRun].map(run => formatNumber(getCounterDelta(run, 'atMs') / 1000)).join(' / '),
			];
		},
		['turnscope', 'before'],
	);
}
