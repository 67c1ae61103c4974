import {findAdmissionLimit} from '../../api/protocols/admission-limits.ts';
import {formatCount, formatDuration, formatPercent, formatPlural} from '../../base/format.ts';
import {formatList} from '../../base/format-list.ts';
import {type Claim, createClaim} from '../../schema/claims.ts';
import {createFindingClaim} from '../../schema/finding-claim.ts';
import type {FindingCode} from '../../schema/finding-codes.ts';
import {formatSentence} from '../../schema/rule.ts';
import {createPerformanceClaim} from '../performance-claim.ts';
import {describeCacheProblem, formatLoopHitRate, hasSloViolation} from './level-status.ts';
import type {Loop, LoopLevel, LoopResult} from './schema.ts';
import {formatAgentCount} from './warm-levels.ts';

/** Descriptions of level problems, keyed by finding code. Causes are listed before their symptoms. */
const levelProblemMessages: Partial<Record<FindingCode, string>> = {
	cache_thrash: 'are too many for the cache',
	queueing: 'wait for each other',
};

/** If a larger fraction of its turns is rejected, a level's metrics describe a lighter load than requested. */
const maxRateLimitedRatio = 0.2;

/** With more levels than this, a sentence lists only the first, the last and those where the problem begins. */
const maxListedLevels = 3;

const listRejectedAgents = (loops: Loop[]) => [
	...new Set(loops.flatMap(({imitations = []}) => imitations.flatMap(({agent, refusal}) => (refusal ? [agent] : [])))),
];

/**
 * Returns the warm levels that sent requests, by ascending agent count. Falls back to the cold levels if there is no
 * warm one.
 */
function getReportedLevels(loop: Loop): LoopLevel[] {
	const rejectedAgents = listRejectedAgents([loop]);
	const sentLevels = loop.levels.filter(
		level => level.turns_ok + level.turns_failed > 0 && !rejectedAgents.some(agent => agent === level.as),
	);
	const warmLevels = sentLevels.filter(level => level.mode === 'warm');
	return (warmLevels.length > 0 ? warmLevels : sentLevels).toSorted((a, b) => a.agents - b.agents);
}

/** Returns the level that a finding refers to, with a description of its problem. */
function findLevelProblem({findings}: LoopResult, loop: Loop) {
	for (const [code, problem] of Object.entries(levelProblemMessages)) {
		const finding = findings.find(candidate => candidate.code === code && candidate.step === loop.step);
		const level = getReportedLevels(loop).find(({name}) => name === finding?.level);
		if (finding && level) return {finding, level, problem};
	}
	return undefined;
}

export const findProblemLevel = (result: LoopResult, loop: Loop): LoopLevel | undefined =>
	findLevelProblem(result, loop)?.level ?? getReportedLevels(loop).find(hasSloViolation);

/** Explains why a level's metrics cannot be reported; null if they can. */
function describeInsufficientData({requests}: LoopResult, {step}: Loop, level: LoopLevel): string | null {
	const sentCount = level.turns_ok + level.turns_failed;
	const successText = `with ${formatAgentCount(level)}, ${formatCount(level.turns_ok)} of ${formatPlural(sentCount, 'turn')} were admitted`;
	const rejected =
		level.turns_failed > sentCount * maxRateLimitedRatio &&
		requests.find(
			request => request.step === step && request.level_index === level.index && request.fault === 'rate_limited',
		);
	if (rejected && findAdmissionLimit(rejected.error)) return `admission control rejected requests: ${successText}`;
	if (rejected) return `the run was rate-limited: ${successText}`;
	return level.per_turn.length === 0 || level.turns_failed > level.turns_ok
		? `${successText}, too few to measure`
		: null;
}

function selectListedLevels(levels: LoopLevel[], problemLevel: LoopLevel | undefined): LoopLevel[] {
	if (levels.length <= maxListedLevels) return levels;
	const problemIndex = problemLevel ? levels.indexOf(problemLevel) : -1;
	return levels.filter(
		(level, index) =>
			[0, problemIndex - 1, problemIndex, levels.length - 1].includes(index) || level.as !== levels[index - 1]?.as,
	);
}

/** Such as "2.50 s with 1 agent and 7.40 s with 4". */
function formatPerLevel(levels: LoopLevel[], formatValue: (level: LoopLevel) => string): string {
	const formatLoad = (level: LoopLevel, index: number) =>
		index > 0 && level.as === levels[index - 1]?.as ? formatCount(level.agents) : formatAgentCount(level);
	return formatList(levels.map((level, index) => `${formatValue(level)} with ${formatLoad(level, index)}`));
}

/** Falls back to TTFT, because files from other tools lack `turn_mean_s`. */
function describeLatencies(levels: LoopLevel[]): string | null {
	if (levels.length === 0) return null;
	const progressPrefix = levels.some(level => level.status === 'running') ? 'so far ' : '';
	const cachePrefix = levels.every(level => level.mode === 'cold') ? 'without the cache, ' : '';
	return levels.every(level => typeof level.turn_mean_s === 'number')
		? `${progressPrefix}${cachePrefix}a turn takes ${formatPerLevel(levels, level => formatDuration(level.turn_mean_s))}`
		: `${progressPrefix}${cachePrefix}TTFT is ${formatPerLevel(levels, level => formatDuration(level.ttft_mean_s))}`;
}

function describeHitRates(levels: LoopLevel[]): string | null {
	const levelsWithRate = levels.filter(level => level.mode === 'warm' && level.prefix_cache_hit_rate !== null);
	const [first] = levelsWithRate;
	if (!first) return null;
	const isUniform =
		levelsWithRate.length === levels.length &&
		levelsWithRate.every(level => formatLoopHitRate(level) === formatLoopHitRate(first));
	return `cache hits are ${isUniform ? formatLoopHitRate(first) : formatPerLevel(levelsWithRate, formatLoopHitRate)}`;
}

function buildSloClaims(levels: LoopLevel[]): Claim[] {
	const levelsWithSlo = levels.filter(level => level.slo_attainment !== null);
	const violatingLevels = levelsWithSlo.filter(hasSloViolation);
	const level = violatingLevels[0] ?? levelsWithSlo.findLast(({status}) => status !== 'running');
	if (!level) return [];
	const counts = {observed: violatingLevels.length, total: levelsWithSlo.length};
	const violationText = `With ${formatAgentCount(level)}, only ${formatPercent(level.slo_attainment)} of turns meet the SLO.`;
	return counts.observed > 0
		? [createClaim('slo', 'warning', violationText, counts)]
		: [createClaim('slo', 'pass', `The SLO is met with ${formatAgentCount(level)}.`, counts)];
}

/** Compares `problemLevel` with the busiest lighter level, such as "7.40 s a turn, against 2.50 s for 1". */
function describeSlowdown(problemLevel: LoopLevel, levels: LoopLevel[]): string | null {
	const lighterLevel = levels.findLast(level => level.agents < problemLevel.agents && level.as === problemLevel.as);
	if (!problemLevel.turn_mean_s) return null;
	const baselineText = lighterLevel?.turn_mean_s
		? `, against ${formatDuration(lighterLevel.turn_mean_s)} for ${formatCount(lighterLevel.agents)}`
		: '';
	return `${formatDuration(problemLevel.turn_mean_s)} a turn${problemLevel.status === 'running' ? ' so far' : baselineText}`;
}

/** Builds the claims about one loop's latencies, the level at which they degrade, and its SLO. */
export function buildLoadClaims(result: LoopResult, loop: Loop): Claim[] {
	const reportedLevels = getReportedLevels(loop);
	if (reportedLevels.length === 0) return [];
	const validLevels = reportedLevels.filter(level => describeInsufficientData(result, loop, level) === null);
	const listedLevels = selectListedLevels(validLevels, findProblemLevel(result, loop));
	const levelProblem = describeCacheProblem(result) ? undefined : findLevelProblem(result, loop);
	const slowdownText =
		levelProblem && validLevels.includes(levelProblem.level) && describeSlowdown(levelProblem.level, validLevels);
	const problemClaims = slowdownText
		? [
				{
					...createFindingClaim(levelProblem.finding, validLevels.length),
					subject: levelProblem.level.name,
					detail: formatSentence(`${formatAgentCount(levelProblem.level)} ${levelProblem.problem}: ${slowdownText}`),
				},
			]
		: [];
	const sloClaims = buildSloClaims(validLevels);
	const hitRateText = describeHitRates(listedLevels);
	const clauses = [
		reportedLevels.map(level => describeInsufficientData(result, loop, level)).find(Boolean),
		// With two levels, `slowdownText` already has both latencies.
		(!slowdownText || validLevels.length > 2 || !hitRateText) && describeLatencies(listedLevels),
		hitRateText,
		sloClaims[0]?.status === 'pass' && 'the SLO is met',
	];
	const incompleteCount = loop.levels.filter(level => level.status !== 'ok').length;
	return [createPerformanceClaim(clauses, loop.levels.length, incompleteCount), ...problemClaims, ...sloClaims];
}
