import {formatCount, formatPercent, formatPlural} from '../../base/format.ts';
import {formatTruncatedList, maxListedItems} from '../../base/format-list.ts';
import {computeRatio} from '../../base/statistics.ts';
import type {Replica} from '../../schema/replicas.ts';
import {type FindingRule, findMaxBy, type Observation} from '../../schema/rule.ts';
import {
	formatMetricsUrlFlags,
	imbalanceThreshold,
	perWorkerMetricsAdvice,
	stripHttpScheme,
} from '../../server/analysis/replicas.ts';

const formatReplicaList = (replicas: Replica[], describeReplica: (replica: Replica) => string) =>
	formatTruncatedList(
		replicas.map(replica => `${stripHttpScheme(replica.url)} ${describeReplica(replica)}`),
		maxListedItems,
		'; ',
	);

const detectReplicaImbalance: FindingRule = ({result: {routing}, advice}) => {
	if (!routing || (routing.imbalance ?? 0) < imbalanceThreshold) return null;
	const busiest = findMaxBy(routing.replicas, replica => computeRatio(replica.load_share, replica.fair_share));
	if (!busiest) return null;
	return {
		code: 'replica_imbalance',
		severity: 'warning',
		message: `The load is uneven: ${stripHttpScheme(busiest.url)} had ${formatPercent(busiest.load_share)} of the running and waiting requests, where its fair share is ${formatPercent(busiest.fair_share)}.`,
		advice: advice.spreadLoad,
	};
};

function describeOutage({status, error, restarts, outages}: Replica): string {
	if (status === 'down') return error ? `does not respond (${error})` : 'is unhealthy, the router says';
	return restarts > 0
		? `restarted ${formatPlural(restarts, 'time')}`
		: `stopped responding ${formatPlural(outages, 'time')}`;
}

const detectReplicaDown: FindingRule = ({result: {server}}) => {
	const affectedReplicas = server.replicas.filter(
		({status, restarts, outages}) => status === 'down' || restarts + outages > 0,
	);
	if (affectedReplicas.length === 0) return null;
	return {
		code: 'replica_down',
		severity: 'warning',
		message: `Not every replica was available throughout: ${formatReplicaList(affectedReplicas, describeOutage)}. Counter-based metrics exclude a replica while it was down.`,
		advice: "Look in that replica's log for a crash, such as running out of memory.",
	};
};

const detectUnreadableReplicas: FindingRule = ({result: {server}, advice}) => {
	const {replicas, replicas_listed} = server;
	// A router may forward the metrics of its only worker.
	if (replicas.length === 0 || (replicas.length === 1 && server.metrics && (replicas_listed ?? 0) < 2)) return null;
	const filterByStatus = (status: Replica['status']) => replicas.filter(replica => replica.status === status);
	const consequence = server.metrics
		? 'Counter-based metrics cover only part of the server.'
		: 'So there are no counter-based metrics.';
	const createObservation = (cause: string, fix: string): Observation => ({
		code: 'replica_unread',
		severity: server.metrics ? 'warning' : 'info',
		message: `${cause}. ${consequence}`,
		advice: fix,
	});
	const formatReplicaErrors = (status: Replica['status']) =>
		formatReplicaList(filterByStatus(status), ({error}) => `(${error})`);
	const remoteReplicaCount = filterByStatus('not_followed').length;
	const unconfiguredCount = (replicas_listed ?? 0) - replicas.length;
	return [
		remoteReplicaCount > 0 &&
			createObservation(
				`The router lists ${formatPlural(remoteReplicaCount, 'replica')} on ${remoteReplicaCount > 1 ? 'other hosts' : 'another host'}, which turnscope scrapes only with --metrics-url`,
				`Add ${formatMetricsUrlFlags(replicas)}`,
			),
		filterByStatus('unreachable').length > 0 &&
			createObservation(
				`turnscope cannot read ${formatReplicaErrors('unreachable')}`,
				'See whether it is running. If only the router can reach it, forward its port and give --metrics-url for each replica.',
			),
		filterByStatus('no_metrics').length > 0 &&
			createObservation(`There are no metrics at ${formatReplicaErrors('no_metrics')}`, advice.enableMetrics),
		unconfiguredCount > 0 &&
			createObservation(
				`The router lists ${formatCount(replicas_listed)} replicas, and turnscope reads ${formatCount(replicas.length)}`,
				'Give --metrics-url once for each replica.',
			),
	].filter(observation => observation !== false);
};

const detectModelUnloaded: FindingRule = ({result: {server}}) => {
	if (!server.unloaded) return null;
	return {
		code: 'model_unloaded',
		severity: 'info',
		message: 'The server has unloaded the model, and with it its cache.',
		advice: 'The next request loads it again. Watching does not.',
	};
};

export const replicaRules = [detectReplicaDown, detectReplicaImbalance, detectUnreadableReplicas, detectModelUnloaded];

export const detectMixedMetrics: FindingRule = ({result: {server}}) => {
	if (!server.metrics_mixed) return null;
	return {
		code: 'metrics_mixed',
		severity: 'info',
		message:
			'The metrics come from several workers in turn, as behind a router or a load balancer. They are not one series, so they are not used.',
		advice: perWorkerMetricsAdvice,
	};
};
