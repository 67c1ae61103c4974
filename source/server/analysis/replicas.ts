import {formatShellCommand} from '../../base/platform.ts';
import type {Replica} from '../../schema/replicas.ts';
import type {Server} from '../../schema/server.ts';

/** With two replicas, this imbalance means that one receives 80% of the requests. */
export const imbalanceThreshold = 1.6;

/** Whether the summed counters cover every request. A replica that is down receives no requests. */
export const hasMetricsForAllReplicas = ({replicas, replicas_listed}: Server): boolean =>
	(replicas_listed ?? 0) <= Math.max(1, replicas.length) &&
	(replicas.length < 2 || replicas.every(({status}) => status === 'up' || status === 'down'));

export const stripHttpScheme = (url: string): string => url.replace(/^http:\/\//, '');

/** Formats the `--metrics-url` flags that add the replicas on other hosts. */
export const formatMetricsUrlFlags = (replicas: Replica[]): string =>
	formatShellCommand(
		replicas
			.filter(({status}) => status === 'not_followed')
			.flatMap(({url}) => ['--metrics-url', stripHttpScheme(url)]),
	);

export const perWorkerMetricsAdvice = "Give --metrics-url once for each worker, with the worker's own address.";

/** Number of servers that share the load: 1 without a router. */
export const countActiveReplicas = ({replicas}: Server): number =>
	Math.max(1, replicas.filter(replica => replica.status !== 'down').length);
