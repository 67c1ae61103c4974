import {formatTokens} from '../../base/format.ts';
import {type BatchPair, compareEndToEndLatency} from '../shared/comparison/batches.ts';
import {
	countFailures,
	createFailureEntries,
	createRowLocation,
	createSpeedEntries,
	createUnmatchedEntries,
	getConfigurationName,
	matchByKey,
	matchSections,
} from '../shared/comparison/entries.ts';
import {createTailEntry, responseTailMetric} from '../shared/comparison/tail-latency.ts';
import type {ComparisonEntry, RowLocation} from '../shared/comparison/types.ts';
import type {KvRow, KvSummary, KvTransfer, KvTransferResult} from './schema.ts';

const countTransferOutcomes = (sizes: KvSummary[]) =>
	countFailures(
		sizes,
		size => size.n_failed,
		size => size.n_ok + size.n_unknown,
	);

/** Compares transfers individually, because the median for a size hides a single slow transfer. */
function compareIndividualTransfers(location: RowLocation, before: KvTransfer, after: KvTransfer): ComparisonEntry[] {
	const getTimedRows = ({raw}: KvTransfer) => raw.filter(row => row.ok !== false);
	const transfers = matchByKey(getTimedRows(before), getTimedRows(after), row => row.input_tokens).matched;
	const buildBatches = (getDuration: (row: KvRow) => number | null): BatchPair[] =>
		transfers.map(([baseline, candidate]) => ({
			name: `${formatTokens(baseline.input_tokens)} tokens`,
			before: [{e2e_s: getDuration(baseline)}],
			after: [{e2e_s: getDuration(candidate)}],
		}));
	const prefillBatches = buildBatches(row => row.t_prefill_s);
	const pullBatches = buildBatches(row => row.t_transfer_s);
	const totalBatches = buildBatches(row => row.t_prefill_s && row.t_transfer_s && row.t_prefill_s + row.t_transfer_s);
	return [
		...compareEndToEndLatency({...location, metric: 'whole time'}, totalBatches),
		...createTailEntry(location, pullBatches, {...responseTailMetric, metric: 'worst transfer'}),
		...createTailEntry(location, prefillBatches, {...responseTailMetric, metric: 'worst prefill'}),
	];
}

function compareSizes(location: RowLocation, before: KvTransfer, after: KvTransfer): ComparisonEntry[] {
	const sizes = matchByKey(before.summary, after.summary, size => size.input_tokens);
	const compareTime = (metric: string, field: 'transfer_s_p50' | 'prefill_s_p50', note: string | null = null) =>
		createSpeedEntries(
			{...location, metric, unit: 's', axis: 'tokens', note},
			sizes.matched.map(([baseline, candidate]) => ({
				at: baseline.input_tokens,
				before: baseline[field],
				after: candidate[field],
			})),
		);
	const hasUnverified = sizes.matched.flat().some(size => size.n_unknown > 0);
	return [
		...compareTime('transfer time', 'transfer_s_p50', hasUnverified ? 'includes transfers that are not proven' : null),
		...compareTime('prefill time', 'prefill_s_p50'),
		...compareIndividualTransfers(location, before, after),
		...createFailureEntries(
			location,
			'failed transfers',
			countTransferOutcomes(sizes.matched.map(([baseline]) => baseline)),
			countTransferOutcomes(sizes.matched.map(([, candidate]) => candidate)),
		),
		...createUnmatchedEntries(sizes, size =>
			createRowLocation(`${location.level} ${formatTokens(size.input_tokens)}`, location.configuration),
		),
	];
}

export function compareTransfers(before: KvTransferResult, after: KvTransferResult): ComparisonEntry[] {
	const getStepLocation = (step: KvTransfer) =>
		createRowLocation('KV transfer', getConfigurationName(step, before.kv_transfers, after.kv_transfers));
	const steps = matchSections(before.kv_transfers, after.kv_transfers, step => step.connector);
	return [
		...steps.matched.flatMap(([baseline, candidate]) => compareSizes(getStepLocation(baseline), baseline, candidate)),
		...createUnmatchedEntries(steps, getStepLocation),
	];
}
