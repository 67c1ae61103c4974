import {
	formatCount,
	formatDuration,
	formatNumber,
	formatPercent,
	formatTokenRate,
	formatTokens,
} from '../../base/format.ts';
import {computeRatio} from '../../base/statistics.ts';
import {createSectionHeader, getRunOrigin} from '../../render/origin.ts';
import {formatNonZeroCount} from '../../render/symbols.ts';
import {buildTable, type Section, type StatusColor} from '../../render/view-model.ts';
import type {Result} from '../../results/schema.ts';
import type {Replica, Routing} from '../../schema/replicas.ts';
import {imbalanceThreshold, stripHttpScheme} from '../../server/analysis/replicas.ts';

type ReplicaRow = Replica & Partial<Routing['replicas'][number]>;

const statusCells: Record<Replica['status'], {text: string; statusColor: StatusColor | null}> = {
	up: {text: 'up', statusColor: null},
	down: {text: 'down', statusColor: 'bad'},
	unreachable: {text: 'unreachable', statusColor: 'warning'},
	no_metrics: {text: 'no metrics', statusColor: 'warning'},
	not_followed: {text: 'not read', statusColor: null},
};

function buildLoadCell({load_share, fair_share}: ReplicaRow) {
	const isHigh = (computeRatio(load_share, fair_share) ?? 0) >= imbalanceThreshold;
	return {text: formatPercent(load_share), statusColor: isHigh ? ('warning' as const) : null};
}

export function buildReplicaSections(result: Result): Section[] {
	const {server, routing, status} = result;
	if (server.replicas.length < 2) return [];
	const rows: ReplicaRow[] = server.replicas.map(replica => ({
		...routing?.replicas.find(({url}) => url === replica.url),
		...replica,
	}));
	/** Returns empty cells if no replica has a value for `key`, so that the column is omitted. */
	const createMetricCell =
		(key: keyof ReplicaRow & string, formatValue: (value: number | null) => string) => (row: ReplicaRow) =>
			rows.some(otherRow => typeof otherRow[key] === 'number') ? formatValue((row[key] ?? null) as number | null) : '';
	const createLiveOnlyCell = (getCell: (row: ReplicaRow) => string) => (row: ReplicaRow) =>
		status === 'running' || result.mode === 'watch' ? getCell(row) : '';
	const imbalance = routing?.imbalance ?? null;
	const table = buildTable(
		'Replicas',
		rows,
		[
			['replica', row => stripHttpScheme(row.url)],
			['state', row => statusCells[row.status], 0, 'left'],
			['load', row => (imbalance === null ? '' : buildLoadCell(row))],
			['running', createLiveOnlyCell(createMetricCell('running', formatCount)), 2],
			['waiting', createLiveOnlyCell(createMetricCell('waiting', formatCount)), 3],
			['requests', createMetricCell('requests', formatCount), 1],
			['hits', createMetricCell('hit_rate', formatPercent), 1],
			['TTFT mean', createMetricCell('ttft_mean_s', formatDuration), 4],
			['decode', createMetricCell('decode_tok_s', formatTokenRate), 5],
			['output', createMetricCell('output_tokens', formatTokens), 8],
			['KV cache', createMetricCell('pool_tokens', formatTokens), 6],
			['slots', createMetricCell('slots', formatCount), 9],
			['preempted', row => formatNonZeroCount(row.preemptions ?? null), 7],
			['restarts', row => formatNonZeroCount(row.restarts), 7],
		],
		[
			routing && "By each replica's own counters, over the whole run.",
			imbalance !== null && 'Load is its share of the running and waiting requests while there were enough for all.',
		],
	);
	if (imbalance !== null) table.headline = `the busiest has ${formatNumber(imbalance)}× its fair share of the load`;
	return [{...createSectionHeader('replicas', getRunOrigin(result)), tables: [table], charts: []}];
}
