import {formatCount, formatPercent, formatPlural} from '../../base/format.ts';
import {type Claim, createClaim, createUnknownClaim} from '../../schema/claims.ts';
import {createFindingClaim} from '../../schema/finding-claim.ts';
import {formatSentence} from '../../schema/rule.ts';
import {countCacheMisses} from '../shared/cache-misses.ts';
import {findCacheProblemFinding, formatLoopHitRate, healthyThresholds, minExpectedHitRate} from './level-status.ts';
import type {LoopLevel, LoopResult} from './schema.ts';
import {formatAgentCount} from './warm-levels.ts';

/** Up to this fraction of turns can miss the cache while the claim passes. */
const maxMissRatio = 0.01;

/** The reported hit rate, or else the one estimated from TTFT. */
const getHitRate = (level: LoopLevel) => level.prefix_cache_hit_rate ?? level.prefix_cache_hit_estimate;

export const isBelowExpectedHitRate = (level: LoopLevel): boolean =>
	(getHitRate(level) ?? 1) < (level.prefix_cache_expected_hit_rate ?? 0) * healthyThresholds.hits;

/** An acceptable mean hit rate can hide turns that lost their cached context. Evictions can explain those. */
function buildMissClaim({requests, loops}: LoopResult, levels: LoopLevel[]): Claim | null {
	const levelKeys = new Set(
		loops.flatMap(({step, levels: loopLevels}) =>
			loopLevels.filter(level => levels.includes(level)).map(({index}) => `${step} ${index}`),
		),
	);
	const counts = countCacheMisses(requests.filter(({step, level_index}) => levelKeys.has(`${step} ${level_index}`)));
	if (counts.observed <= counts.total * maxMissRatio) return null;
	const detail = `${formatCount(counts.observed)} of ${formatPlural(counts.total, 'turn')} missed the prefix cache.`;
	return createClaim('cache', 'unknown', detail, counts);
}

/** Compares each finished warm level's hit rate with that of a perfect cache. Without hit rates, the cache test decides. */
export function buildCacheClaims(result: LoopResult): Claim[] {
	const levels = result.loops
		.flatMap(loop => loop.levels)
		.filter(level => level.mode === 'warm' && level.status !== 'running')
		.filter(level => (level.prefix_cache_expected_hit_rate ?? 0) >= minExpectedHitRate);
	const problemFinding = findCacheProblemFinding(result);
	if (problemFinding) return [createFindingClaim(problemFinding, levels.length)];
	const hasFinding = (code: string) => result.findings.some(finding => finding.code === code);
	// `cache_thrash` gets a claim about its level.
	if (levels.length === 0 || hasFinding('cache_thrash')) return [];

	// The loop's scripted responses can cause these misses, but so can a replica or an API without a cache.
	if (hasFinding('cache_needs_reply'))
		return [createUnknownClaim('cache', 'The turns missed the prefix cache, although a test of follow-ups hit it.')];
	const measuredLevels = levels.filter(level => getHitRate(level) !== null);
	const lowLevels = measuredLevels.filter(isBelowExpectedHitRate);
	const missClaim = lowLevels.length === 0 && buildMissClaim(result, measuredLevels);
	if (missClaim) return [missClaim];
	const level = lowLevels[0] ?? measuredLevels.at(-1);
	if (level) {
		const clause = `the cache hit rate is ${formatLoopHitRate(level)} with ${formatAgentCount(level)}, and a perfect cache gets ${formatPercent(level.prefix_cache_expected_hit_rate)}`;
		const counts = {observed: lowLevels.length, total: measuredLevels.length};
		return [createClaim('cache', lowLevels.length > 0 ? 'warning' : 'pass', formatSentence(clause), counts)];
	}
	const test = result.cache_tests.find(({outcome}) => outcome === 'works' || outcome === 'coarse');
	if (!test) return [createUnknownClaim('cache', 'Neither token counts nor TTFT show whether the prefix cache works.')];
	const detail = `The prefix cache works in a test of ${formatPlural(test.follow_ups, 'follow-up')}.`;
	return [createClaim('cache', 'pass', detail, {observed: 0, total: test.follow_ups})];
}
