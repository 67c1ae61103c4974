import {formatDuration} from '../../base/format.ts';
import {evaluateRules} from '../../schema/rule.ts';
import {isProbe} from '../../schema/run-log.ts';
import type {StepKind} from '../kind.ts';
import {buildCacheClaims} from './cache-claim.ts';
import {buildCapacityClaims} from './capacity/claims.ts';
import {capacityRules} from './capacity/findings.ts';
import {buildCapacitySections, formatProbeLine} from './capacity/page.ts';
import {buildLoadClaims} from './claims.ts';
import {cacheRules} from './findings/cache.ts';
import {countRejectedRequests, emulationRules} from './findings/emulation.ts';
import {detectThrashing, predictKvCacheOverflow} from './findings/eviction.ts';
import {detectQueueing} from './findings/queueing.ts';
import {detectUserTurnMisses} from './findings/user-turns.ts';
import {findLoopLevel, getLoopLevelSymbol} from './level-status.ts';
import {buildLoopSections} from './page.ts';
import type {LoopFields, LoopRecords} from './schema.ts';
import {summarizeLoopStep} from './summary.ts';

export const loopKind: StepKind<LoopFields, LoopRecords> = {
	name: 'loop',
	createEmptyFields: () => ({
		loops: [],
		cache_tests: [],
		capacity: {
			pool_tokens: null,
			pool_source: null,
			measured_pool_tokens: null,
			context_tokens: null,
			predicted_agents: null,
			cached_agents: null,
			measured_agents: null,
			limit: null,
			refuted_agents: null,
			ttft_s: null,
			decode_tok_s: null,
			slo: null,
			probes: [],
			fits: [],
		},
	}),
	summarize: summarizeLoopStep,
	// A measured capacity takes precedence over a predicted one.
	reconcile: (stepFields, {capacity}) =>
		capacity.probes.length > 0 && stepFields.capacity?.probes.length === 0 ? {...stepFields, capacity} : stepFields,
	listSectionSteps: result => result.loops,
	buildSections: result => [...buildCapacitySections(result), ...buildLoopSections(result)],
	detectFindings: (context, plans) =>
		evaluateRules(
			[
				...emulationRules,
				...cacheRules,
				detectThrashing,
				detectUserTurnMisses,
				() => predictKvCacheOverflow(context, plans),
				...capacityRules,
			],
			context,
		),
	findSymptoms: context => evaluateRules([detectQueueing], context),
	countExplainedFailures: countRejectedRequests,
	buildClaims: result => [
		...buildCapacityClaims(result),
		...result.loops.flatMap(loop => buildLoadClaims(result, loop)),
		...buildCacheClaims(result),
	],
	// The capacity search finds the concurrency limit by exceeding it.
	expectsRejections: ({capacity}, level) => isProbe(level) && level.concurrency > 1 && capacity.limit !== 'rate_limit',

	getProgressLines: ({capacity}) =>
		capacity.probes.map((probe, index) => [`probe ${index}`, () => formatProbeLine(probe)]),
	stageName: 'capacity',
	levelsAreStages: true,
	getStage(result, {level, status, turn, failures}) {
		if (isProbe(level)) return null;
		const turnText = status === 'running' && turn ? `, turn ${turn.current}/${turn.last}` : '';
		const turn_s = findLoopLevel(result, level)?.turn_mean_s;
		const detail = status === 'running' || !turn_s ? '' : ` ${formatDuration(turn_s)} a turn`;
		return {
			status,
			mark: getLoopLevelSymbol(result, {...level, status}),
			text: level.name + turnText + failures,
			detail,
		};
	},
};
