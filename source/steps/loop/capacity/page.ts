import {formatCount, formatDuration, formatPlural, formatTokenRate, formatTokens} from '../../../base/format.ts';
import {createSectionHeader, getRunOrigin} from '../../../render/origin.ts';
import {formatHitRate, getPassSymbol, joinWithDots, symbolFootnotes, toPercentage} from '../../../render/symbols.ts';
import {summarizeClaims} from '../../../render/verdict-summary.ts';
import {buildTable, type Chart, type ChartSeries, type Section} from '../../../render/view-model.ts';
import {isProbe} from '../../../schema/run-log.ts';
import {buildSloLine, getColorIfAbove, getColorIfBelow} from '../../page-helpers.ts';
import type {Capacity, CapacityProbe, LoopResult} from '../schema.ts';
import {buildCapacityClaims} from './claims.ts';

const basisNames = {
	measured: 'measured',
	derived: 'derived',
	at_least: 'at least',
	predicted: 'predicted',
	over_window: 'too long',
	unknown: 'not measured',
};

const seriesNames = {cache: 'cache', concurrent: 'last turn'};

/** Of the two concurrent tests, the slots test is the one that counts streams and records no latencies. */
function getProbeTestName({test, ttft_s, pass, peak_running}: CapacityProbe): string {
	return test === 'concurrent' && ttft_s === null && (pass || peak_running !== null) ? 'slots' : seriesNames[test];
}

export const formatAgentsFit = (agents: number): string =>
	`${formatPlural(agents, 'agent')} fit${agents === 1 ? 's' : ''}`;

const formatProbeHitRate = ({hit_rate, hit_source}: CapacityProbe) =>
	hit_source === 'timing' ? formatHitRate(null, false, hit_rate) : formatHitRate(hit_rate, false);

export const formatProbeLine = (probe: CapacityProbe): string =>
	`${formatPlural(probe.agents, 'agent')}, ${getProbeTestName(probe)}: ${joinWithDots([
		probe.pass ? 'held' : 'not held',
		probe.hit_rate !== null && `hits ${formatProbeHitRate(probe)}`,
		probe.ttft_s !== null && `TTFT ${formatDuration(probe.ttft_s)}`,
		probe.decode_tok_s !== null && `decode ${formatTokenRate(probe.decode_tok_s)}`,
	])}`;

const buildProbesTable = ({probes, slo}: Capacity) =>
	buildTable(
		'Capacity probes',
		probes,
		[
			['agents', probe => `${getPassSymbol(probe.pass)} ${formatCount(probe.agents)}`],
			['test', getProbeTestName, 0, 'left'],
			[
				'hits',
				probe =>
					probe.test === 'cache' ? {text: formatProbeHitRate(probe), statusColor: probe.pass ? null : 'bad'} : '',
			],
			[
				'TTFT',
				probe =>
					getProbeTestName(probe) === 'slots'
						? ''
						: {
								text: formatDuration(probe.ttft_s),
								statusColor: probe.slo_met === false ? getColorIfAbove(probe.ttft_s, slo?.ttft_s) : null,
							},
			],
			[
				'decode',
				probe =>
					getProbeTestName(probe) === 'last turn'
						? {
								text: formatTokenRate(probe.decode_tok_s),
								statusColor: getColorIfBelow(probe.decode_tok_s, slo?.decode_tok_s),
							}
						: '',
				2,
			],
			['running', probe => (getProbeTestName(probe) === 'slots' ? formatCount(probe.peak_running) : ''), 1],
			['SLO', probe => (probe.slo_met === null ? '' : probe.slo_met ? 'met' : 'missed'), 1],
		],
		[
			'Cache: the worst agent. Last turn: all at once, p95 TTFT.',
			probes.some(probe => probe.hit_source === 'timing') && symbolFootnotes.timing,
		],
	);

function buildFitsTable(capacity: Capacity) {
	const kvCacheTokens = capacity.pool_tokens;
	return buildTable(
		'Agents that fit',
		capacity.fits,
		[
			['context', fit => `${formatTokens(fit.context_tokens)} tokens`],
			[
				'agents',
				fit => ({text: formatCount(fit.agents), statusColor: fit.basis === 'measured' && fit.agents ? 'good' : null}),
			],
			['basis', fit => basisNames[fit.basis], 0, 'left'],
		],
		[
			kvCacheTokens !== null &&
				`KV cache: ${formatTokens(kvCacheTokens)} tokens, as ${capacity.pool_source === 'measured' ? 'measured' : 'stated'}.`,
		],
	);
}

function buildProbeChart(
	probes: CapacityProbe[],
	title: string,
	unit: string,
	getValue: (probe: CapacityProbe) => number | null,
): Chart {
	const series = (['cache', 'concurrent'] as const).map(
		(test): ChartSeries => ({
			name: `${seriesNames[test]}${unit === '%' && probes.some(probe => probe.test === test && probe.hit_source === 'timing') ? '≈' : ''}`,
			points: probes
				.filter(probe => probe.test === test && getValue(probe) !== null)
				.map(probe => ({x: probe.agents, y: getValue(probe)}))
				.sort((a, b) => a.x - b.x),
		}),
	);
	return {title, unit, xLabel: 'agents', series};
}

export function buildCapacitySections(result: LoopResult): Section[] {
	const {capacity} = result;
	const step = result.levels.find(isProbe)?.step;
	if (capacity.probes.length === 0 && step === undefined) return [];
	return [
		{
			...createSectionHeader('capacity', getRunOrigin(result, step)),
			summary: summarizeClaims(buildCapacityClaims(result)),
			tables: [buildFitsTable(capacity), buildProbesTable(capacity)],
			charts: [
				{
					id: 'hits',
					...buildProbeChart(capacity.probes, 'Cache hits against agents', '%', probe => toPercentage(probe.hit_rate)),
				},
				{
					...buildProbeChart(capacity.probes, 'TTFT against agents', 's', probe => probe.ttft_s),
					...buildSloLine(capacity.slo?.ttft_s, 's'),
				},
			],
		},
	];
}
