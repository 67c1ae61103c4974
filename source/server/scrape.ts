import type {HttpClient, HttpResponse} from '../api/http/http.ts';
import {type PrometheusMetrics, parsePrometheus} from '../api/prometheus.ts';
import {engines} from '../engines/all-engines.ts';
import type {EngineInfo} from '../engines/engine.ts';
import {createMetricView, httpRequestsMetric, isUnusedBucket} from '../engines/metric-view.ts';
import {mergeRouterAdvice} from '../engines/routers.ts';
import {emptyServerMetrics} from '../schema/empty.ts';
import type {Advice} from '../schema/server.ts';
import type {ServerMetrics, ServerSample} from '../schema/telemetry.ts';
import type {ServerSession} from './session.ts';

/** The parsed result of one /metrics response. */
export type MetricsScrape = {
	sample: ServerSample;
	/** Oldest `_created` timestamp. Distinguishes two workers with the same process start time. */
	created: number | null;
	/** The metric prefix, model and server properties in the response. Changes when the server is replaced. */
	signature: string;
	facts: EngineInfo;
	advice: Advice;
};

/**
 * `absent`: the server responded without metrics. `unloaded`: a request would load a model. All other causes may be
 * transient.
 */
export type FailedScrape = {
	error: string;
	status: number | null;
	cause: 'absent' | 'unloaded' | 'refused' | 'slow' | 'unreachable';
};

const timeout_s = 5;
const processStartMetric = 'process_start_time_seconds';

/**
 * Statuses of a busy or starting server, or of its proxy. 501 is excluded: llama.cpp returns it when metrics are
 * disabled.
 */
const isTransientStatus = (status: number) => status === 408 || status === 429 || (status >= 500 && status !== 501);

function classifyScrapeFailure({status, transportError, ok, text}: HttpResponse): FailedScrape['cause'] {
	if (transportError?.kind === 'timeout') return 'slow';
	if (status === null) return transportError ? 'unreachable' : 'unloaded';
	// An empty response comes from an exporter that has no metrics yet.
	if (ok) return text.trim() === '' ? 'refused' : 'absent';
	return isTransientStatus(status) || transportError?.kind === 'network' ? 'refused' : 'absent';
}

/** Whether a metric's name starts with `prefix`. A label value may contain it too, as in `model="ollama_chat/qwen3"`. */
const hasMetricPrefix = (page: string, prefix: string) =>
	new RegExp(`^[ \\t]*(# (HELP|TYPE) )?${prefix}`, 'm').test(page);

function findOldestCreatedTimestamp(metrics: PrometheusMetrics): number | null {
	let oldest: number | null = null;
	for (const [name, [firstSeries]] of metrics) {
		if (firstSeries && name.endsWith('_created')) oldest = Math.min(oldest ?? firstSeries.value, firstSeries.value);
	}
	return oldest;
}

/** Creates a sample that was requested at `asked_s` and received at `t_s`. */
export const createServerSample = (
	metricValues: Partial<ServerMetrics>,
	asked_s: number,
	t_s: number,
): ServerSample => ({
	asked_s: Number(asked_s.toFixed(6)),
	t_s: Number(t_s.toFixed(6)),
	...emptyServerMetrics,
	...metricValues,
});

/**
 * Scrapes the metrics once. Behind a proxy, the metric names identify the upstream engine. `metricsClient` is the
 * client for --metrics-url, and `reset` closes the connection afterwards.
 */
export async function scrapeMetrics(
	session: ServerSession,
	metricsClient: HttpClient | null,
	reset: boolean,
): Promise<MetricsScrape | FailedScrape> {
	const {engine} = session;
	const defaultPath = engine.metrics?.path ?? '/metrics';
	const explicitPath = metricsClient?.address.path;
	const path =
		explicitPath === undefined
			? session.http.address.root + defaultPath
			: explicitPath === '/'
				? defaultPath
				: explicitPath;
	const asked_s = session.http.clock.now();
	const response = await (metricsClient ?? session.http).get(path, {timeout_s, reset: reset || undefined});
	const sourceEngine = [engine, ...engines].find(
		({metrics}) => metrics && hasMetricPrefix(response.text, metrics.prefix),
	);
	if (!sourceEngine?.metrics)
		return {
			error: response.error ?? 'no metric of a known engine',
			status: response.status,
			cause: classifyScrapeFailure(response),
		};

	const {prefix, extractSample, extractServerInfo, deriveAdvice} = sourceEngine.metrics;
	const isSkipped = (name: string) =>
		session.options.readsBuckets ? isUnusedBucket(name.slice(prefix.length)) : name.endsWith('_bucket');
	const isRelevant = (name: string) =>
		name === processStartMetric || name === httpRequestsMetric || (name.startsWith(prefix) && !isSkipped(name));
	const parsedMetrics = parsePrometheus(response.text, isRelevant);
	const view = createMetricView(parsedMetrics, prefix, session.model);
	const created = findOldestCreatedTimestamp(parsedMetrics);
	// llama.cpp reports its process start time in a header.
	const processStart =
		parsedMetrics.get(processStartMetric)?.[0]?.value || Number(response.headers['process-start-time-unix']) || created;
	const serverInfo = extractServerInfo?.(view) ?? {};
	const model = [...parsedMetrics.values()].find(([firstSeries]) => firstSeries?.labels.model_name)?.[0]?.labels
		.model_name;
	return {
		sample: createServerSample(
			{...extractSample(view), ...(processStart && {process_start: processStart})},
			asked_s,
			session.http.clock.now(),
		),
		created,
		signature: JSON.stringify([prefix, model, serverInfo]),
		facts: serverInfo,
		advice: {
			...(engine.metrics ? engine.advice : mergeRouterAdvice(engine, sourceEngine.advice)),
			...deriveAdvice?.(view),
		},
	};
}
