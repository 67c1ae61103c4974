import {computeRatio} from '../../base/statistics.ts';
import type {BaseResult} from '../../schema/base-result.ts';
import type {RunRecord} from '../../schema/records.ts';
import type {Server} from '../../schema/server.ts';
import type {DraftTokenCounts, Speculation} from '../../schema/speculation.ts';
import type {ServerMetrics, ServerSample} from '../../schema/telemetry.ts';
import {CounterAccumulator} from '../../server/analysis/counter-accumulator.ts';
import {hasCounterReset} from '../../server/analysis/counters.ts';
import {RoutingAggregator} from './routing.ts';
import {CacheTierAggregator} from './tiers.ts';

/** Uses the server's counter increases or, if there are none, the counts reported in the responses. */
function summarizeSpeculation(counterDeltas: ServerMetrics, responseCounts: DraftTokenCounts): Speculation | null {
	const {
		drafts_total: draftSteps,
		draft_tokens_total,
		accepted_tokens_total = null,
		output_tokens_total,
	} = counterDeltas;
	if (!draftSteps && !draft_tokens_total) {
		const acceptance = computeRatio(responseCounts.accepted_tokens, responseCounts.draft_tokens);
		return acceptance === null ? null : {...responseCounts, acceptance, tokens_per_step: null};
	}
	// A step generates its accepted tokens plus one. An engine without an accepted-token counter drafts at every step.
	const generatedTokens =
		accepted_tokens_total === null ? output_tokens_total : accepted_tokens_total + (draftSteps ?? 0);
	return {
		draft_tokens: draft_tokens_total ?? null,
		accepted_tokens: accepted_tokens_total,
		acceptance: computeRatio(accepted_tokens_total, draft_tokens_total),
		tokens_per_step: computeRatio(generatedTokens, draftSteps),
	};
}

const createInitialState = () => ({
	latest: null as ServerSample | null,
	counters: new CounterAccumulator(),
	routing: new RoutingAggregator(),
	tiers: new CacheTierAggregator(),
	draftCounts: {draft_tokens: 0, accepted_tokens: 0},
});

/** Aggregates how a run's requests were served: replica routing, cache tiers and speculative decoding. */
export class ServingAggregator {
	#state = createInitialState();
	#agentCount: number | undefined;

	add(record: RunRecord, server: Server): void {
		const state = this.#state;
		if (record.type === 'replaced' || record.type === 'samples_withdrawn') this.#state = createInitialState();
		else if (record.type === 'level') this.#agentCount = record.plan.concurrency;
		else if (record.type === 'level_end') this.#agentCount = undefined;
		else if (record.type === 'request' || record.type === 'tap_request') {
			state.draftCounts.draft_tokens += record.request.draft_tokens ?? 0;
			state.draftCounts.accepted_tokens += record.request.accepted_tokens ?? 0;
		} else if (record.type === 'server_sample') {
			const {sample, replicas} = record;
			if (state.latest && !hasCounterReset(state.latest, sample)) state.counters.addCounters(state.latest, sample);
			state.latest = sample;
			state.tiers.add(sample);
			if (replicas) state.routing.add(sample.t_s, replicas, server.replicas, this.#agentCount);
		}
	}

	getSection(): Pick<BaseResult, 'routing' | 'cache_tiers' | 'speculation'> {
		const {routing, tiers, counters, draftCounts} = this.#state;
		return {
			routing: routing.getSummary(),
			cache_tiers: tiers.getSummary(counters),
			speculation: summarizeSpeculation(counters.totals, draftCounts),
		};
	}
}
