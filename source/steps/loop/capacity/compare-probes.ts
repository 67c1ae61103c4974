import {computeMedian} from '../../../base/statistics.ts';
import type {RequestRecord} from '../../../schema/request.ts';
import {
	type BatchPair,
	compareEndToEndLatency,
	createSucceededRequestLookup,
	summarizeBatches,
} from '../../shared/comparison/batches.ts';
import {createSpeedEntries, createUnmatchedEntry, isSameSize, matchByKey} from '../../shared/comparison/entries.ts';
import {createTailEntries} from '../../shared/comparison/tail-latency.ts';
import type {ComparisonEntry, RowLocation} from '../../shared/comparison/types.ts';
import type {LoopResult} from '../schema.ts';

/** Capacity search requests that were sent concurrently. Batches with equal keys and prompt sizes are comparable. */
type ProbeBatch = {name: string; key: string; requests: RequestRecord[]};

/** Excludes cache probes, which request one output token. */
const hasDecodePhase = (request: RequestRecord) => (request.target_output_tokens ?? request.output_tokens ?? 0) > 1;

function groupProbeBatches(result: LoopResult): {newPrompts: ProbeBatch[]; bursts: ProbeBatch[]} {
	const getLevelRequests = createSucceededRequestLookup(result);
	const probeLevels = result.levels.filter(level => level.role === 'probe');
	// Only an agent's first request is guaranteed to be uncached, regardless of the KV cache capacity.
	const sequentialRequests = probeLevels.filter(level => level.concurrency === 1).flatMap(getLevelRequests);
	const newPrompts = [...Map.groupBy(sequentialRequests, request => `${request.step} ${request.agent}`).values()].map(
		agentRequests => ({
			name: `agent ${agentRequests[0]?.agent}`,
			key: '',
			requests: agentRequests.slice(0, 1),
		}),
	);
	const bursts = probeLevels.flatMap(level => {
		const requests = getLevelRequests(level).filter(hasDecodePhase);
		const key = [level.concurrency, level.requests_planned, requests[0]?.target_output_tokens].join();
		return requests.length > 0 ? [{name: level.name, key, requests}] : [];
	});
	return {newPrompts, bursts};
}

const getMedianPromptTokens = ({requests}: ProbeBatch) => computeMedian(requests.map(request => request.prompt_tokens));

const matchBatches = (before: ProbeBatch[], after: ProbeBatch[]): BatchPair[] =>
	matchByKey(before, after, batch => batch.key)
		.matched.filter(([baseline, candidate]) =>
			isSameSize(getMedianPromptTokens(baseline), getMedianPromptTokens(candidate)),
		)
		.map(([baseline, candidate]) => ({name: baseline.name, before: baseline.requests, after: candidate.requests}));

/** Compares the speeds of two capacity searches over the probes that both ran. */
export function compareCapacityProbes(location: RowLocation, before: LoopResult, after: LoopResult): ComparisonEntry[] {
	const baseline = groupProbeBatches(before);
	const candidate = groupProbeBatches(after);
	const newPrompts = matchBatches(baseline.newPrompts, candidate.newPrompts);
	const bursts = matchBatches(baseline.bursts, candidate.bursts);
	const span_s = computeMedian(bursts.flatMap(batch => batch.before.map(timing => timing.e2e_s)));
	const hasOnlyUnmatchedBursts = bursts.length === 0 && baseline.bursts.length + candidate.bursts.length > 0;
	return [
		...createSpeedEntries(
			{...location, metric: 'cold TTFT', unit: 's'},
			summarizeBatches(newPrompts, 'ttft_s', computeMedian),
		),
		...createSpeedEntries(
			{...location, metric: 'decode', unit: 'tok/s', span_s},
			summarizeBatches(bursts, 'decode_tok_s', computeMedian),
		),
		...compareEndToEndLatency({...location, metric: 'whole turn'}, bursts),
		...createTailEntries(location, [...newPrompts, ...bursts]),
		...(hasOnlyUnmatchedBursts
			? [createUnmatchedEntry(location, 'decoding was never timed with the same number of agents')]
			: []),
	];
}
