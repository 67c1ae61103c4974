import {formatPercent} from '../../base/format.ts';
import {formatHitRate, getLevelSymbol} from '../../render/symbols.ts';
import type {Finding} from '../../schema/finding.ts';
import type {FindingCode} from '../../schema/finding-codes.ts';
import {sloAttainmentTarget} from '../../schema/slo.ts';
import {computeTurnsHitRate, getLaterUserTurns} from './as/user-turns.ts';
import type {LoopLevel, LoopResult} from './schema.ts';

export function formatLoopHitRate(level: LoopLevel): string {
	const {prefix_cache_hit_rate: rate, prefix_cache_hit_estimate: estimate, prefix_cache_hit_range: range} = level;
	if (rate !== null || estimate !== null || !range)
		return formatHitRate(rate, level.prefix_cache_hit_approximate, estimate);
	return `≈${Math.floor(range.low * 100)}–${formatPercent(range.high)}`;
}

export const hasTimingEstimate = (level: LoopLevel): boolean =>
	level.prefix_cache_hit_range !== null || level.prefix_cache_hit_estimate !== null;

export function formatUserTurnHitRate(level: LoopLevel): string {
	const hitRate = computeTurnsHitRate(getLaterUserTurns(level));
	return hitRate === null ? '' : formatPercent(hitRate);
}

/** A level is degraded below these fractions of its expected hit rate and of turns within the SLO. */
export const healthyThresholds = {hits: 0.75, slo: sloAttainmentTarget};

/** Below this expected hit rate, cache misses are not meaningful evidence. */
export const minExpectedHitRate = 0.2;

export function hasLowHitRate({
	prefix_cache_expected_hit_rate: expected,
	prefix_cache_hit_rate: rate,
}: LoopLevel): boolean {
	return (
		expected !== null && rate !== null && expected >= minExpectedHitRate && rate < expected * healthyThresholds.hits
	);
}

export const hasSloViolation = (level: LoopLevel): boolean => (level.slo_attainment ?? 1) < healthyThresholds.slo;

export const findLoopLevel = (
	{loops}: LoopResult,
	{step, index}: {step: number; index: number},
): LoopLevel | undefined => loops.find(loop => loop.step === step)?.levels.find(level => level.index === index);

/** A loop level gets ✔ only if it also reaches its expected hit rate and meets its SLO. */
export function getLoopLevelSymbol(result: LoopResult, level: Parameters<typeof getLevelSymbol>[1]): string {
	const loopLevel = findLoopLevel(result, level);
	const isDegraded = loopLevel !== undefined && (hasLowHitRate(loopLevel) || hasSloViolation(loopLevel));
	return level.status === 'ok' && isDegraded ? '⚠' : getLevelSymbol(result, level);
}

/** Descriptions of cache problems that are independent of the agent count, keyed by finding code. */
const cacheProblemMessages: Partial<Record<FindingCode, string>> = {
	cache_off: 'every turn recomputes its whole context',
	cache_unreliable: 'some turns recompute their whole context',
	cache_no_gain: 'the cache hits that the server reports save no time',
	routing: "an agent's turns land on different replicas, and miss the cache",
};

const isCacheProblem = ({code, severity}: Finding): boolean => severity !== 'info' && code in cacheProblemMessages;

export const findCacheProblemFinding = ({findings}: LoopResult): Finding | undefined => findings.find(isCacheProblem);

export const describeCacheProblem = ({findings}: LoopResult): string | undefined =>
	findings.map(({code}) => cacheProblemMessages[code]).find(Boolean);
