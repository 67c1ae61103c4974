import {standardDeviation} from 'simple-statistics';
import {UserError} from '../../base/errors.ts';
import {
	computeMean,
	computeMedian,
	computePercentile,
	computeRatio,
	computeSum,
	filterNonNull,
} from '../../base/statistics.ts';
import type {Result} from '../../results/schema.ts';
import type {Level} from '../../schema/level.ts';
import type {RequestRecord} from '../../schema/request.ts';
import {computeTpot, createLevelLookup, isFailed} from '../../schema/run-log.ts';
import {findSavedKind, savedKinds} from '../../steps/all-saved.ts';
import type {LevelLoad, RoundTotals} from '../../steps/saved.ts';

type NullableMetric = number | null;

function computeLatencyStatistics(name: string, seconds: NullableMetric[]): Record<string, NullableMetric> {
	const values = filterNonNull(seconds).map(value => value * 1000);
	return {
		[`mean_${name}_ms`]: computeMean(values),
		[`median_${name}_ms`]: computeMedian(values),
		[`std_${name}_ms`]: values.length === 0 ? null : standardDeviation(values),
		[`p95_${name}_ms`]: computePercentile(values, 0.95),
		[`p99_${name}_ms`]: computePercentile(values, 0.99),
	};
}

const buildLatencyFields = (requests: RequestRecord[]) => ({
	...computeLatencyStatistics(
		'ttft',
		requests.map(request => request.ttft_s),
	),
	...computeLatencyStatistics('tpot', requests.map(computeTpot)),
	// ITL is unavailable, because inter-chunk intervals are not stored.
	...computeLatencyStatistics('itl', []),
	...computeLatencyStatistics(
		'e2el',
		// As in the matrix step, an open-loop request's latency is measured from its scheduled time.
		requests.map(({e2e_s, schedule_delay_s}) => e2e_s && e2e_s + (schedule_delay_s ?? 0)),
	),
});

function buildConfigurationFields(result: Result, kind: string, load: LevelLoad | undefined) {
	const backend = findSavedKind(kind)?.vllmExport?.usesCompletions ? 'openai' : 'openai-chat';
	return {
		date:
			new Date(result.generated)
				.toJSON()
				?.replace(/[-:]|\..*/g, '')
				.replace('T', '-') ?? null,
		endpoint_type: backend,
		backend,
		label: result.label || null,
		model_id: result.server.model,
		tokenizer_id: null,
		request_rate: load?.rate ?? 'inf',
		burstiness: 1,
		max_concurrency: load?.concurrency ?? null,
	};
}

function withThroughput(totals: RoundTotals) {
	const {duration, completed, total_input_tokens: input, total_output_tokens: output} = totals;
	return {
		...totals,
		request_throughput: computeRatio(completed, duration),
		output_throughput: computeRatio(output, duration),
		total_token_throughput: input === null || output === null ? null : computeRatio(input + output, duration),
	};
}

const buildMetadataFields = ({simulated}: Result, step: number, level: string) => ({
	turnscope_step: step,
	turnscope_level: level,
	turnscope_simulated: simulated,
});

function convertLevel(result: Result, level: Level, requests: RequestRecord[]) {
	const succeeded = requests.filter(request => request.outcome === 'ok');
	const failureCount = requests.filter(isFailed).length;
	const load = findSavedKind(level.kind)?.vllmExport?.getLevelLoad?.(result, level);
	return {
		...buildConfigurationFields(result, level.kind, load ?? {concurrency: level.concurrency, rate: null}),
		num_prompts: succeeded.length + failureCount,
		failed: failureCount,
		...withThroughput({
			duration: level.wall_s,
			completed: succeeded.length,
			total_input_tokens: computeSum(succeeded.map(request => request.prompt_tokens)),
			total_output_tokens: computeSum(succeeded.map(request => request.output_tokens)),
		}),
		request_goodput: load?.goodput ?? null,
		...buildLatencyFields(succeeded),
		...buildMetadataFields(result, level.step, level.name),
		turnscope_status: level.status,
		turnscope_estimated: level.estimated,
	};
}

const convertRounds = (result: Result) =>
	savedKinds.flatMap(kind =>
		(kind.vllmExport?.listRounds?.(result) ?? []).map(({step, name, load, roundTotals}) => ({
			...buildConfigurationFields(result, kind.name, load),
			...withThroughput(roundTotals),
			...buildLatencyFields([]),
			...roundTotals,
			...buildMetadataFields(result, step, name),
		})),
	);

/** Writes one JSON object per level and line, as `vllm bench serve --save-result --append-result` does. */
export default function exportVllm(result: Result): string {
	const getLevelRequests = createLevelLookup(result.requests);
	const levels = result.levels.flatMap(level => {
		const levelRequests = getLevelRequests(level);
		// These levels mix several kinds of request, whose latencies cannot be pooled.
		const isMixed = level.role === 'probe' || findSavedKind(level.kind)?.vllmExport?.mixesRequests;
		return levelRequests.length > 0 && !isMixed ? [convertLevel(result, level, levelRequests)] : [];
	});
	const objects = levels.length > 0 ? levels : convertRounds(result);
	if (objects.length === 0)
		throw new UserError(
			'The vllm format needs the requests of a load step, and this result has none. Try --format csv.',
		);
	const gate = result.gate && {
		turnscope_gate: result.gate.pass ? 'PASS' : 'FAIL',
		turnscope_gate_reasons: result.gate.reasons,
	};
	return objects.map(object => `${JSON.stringify({...gate, ...object})}\n`).join('');
}
