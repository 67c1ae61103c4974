import {formatCount, formatPercent, formatPlural} from '../../base/format.ts';
import {stripTrailingPeriod} from '../../base/text.ts';
import {type Claim, type ClaimStatus, createClaim, createUnknownClaim} from '../../schema/claims.ts';
import {createFindingClaim} from '../../schema/finding-claim.ts';
import {getFindingClaimId} from '../../schema/finding-codes.ts';
import {auditDecodeRate, countTeamCacheMisses, findOutputShortfall} from './load-evidence.ts';
import {describeBottleneck, describeMissingResult, describeObstacle, formatTeamHeadline} from './messages.ts';
import {findFirstFailingLevel} from './outcome.ts';
import type {Team, TeamResult} from './schema.ts';

export const findTeamFinding = ({findings}: TeamResult, team: Team, code: string) =>
	findings.find(finding => finding.code === code && finding.step === team.step);

/** Returns why the count may not hold for real traffic, as a clause, or null. */
function describeUncertainty(result: TeamResult, team: Team): string | null {
	const outputRatio = findOutputShortfall(result, team);
	if (outputRatio !== null) return `responses had only ${formatPercent(outputRatio)} of their requested length`;
	return findTeamFinding(result, team, 'team_drift') ? "the server's speed changed during the step" : null;
}

export function buildCapacityClaim(result: TeamResult, team: Team): Claim {
	const headline = formatTeamHeadline(team);
	if (!headline) return createUnknownClaim('capacity', describeObstacle(team) ?? describeMissingResult(team));
	const uncertainty = describeUncertainty(result, team);
	const decidedLevels = team.levels.filter(level => level.meets_slo !== null);
	const isMet = Boolean(team.developers);
	return createClaim(
		'capacity',
		isMet && !uncertainty ? 'pass' : 'warning',
		uncertainty ? `${stripTrailingPeriod(headline)}, but ${uncertainty}.` : headline,
		{
			observed: isMet ? 0 : decidedLevels.length,
			total: decidedLevels.length,
			fix: isMet ? null : (findTeamFinding(result, team, 'team_limit')?.advice ?? null),
		},
	);
}

/** A search exceeds the SLO on purpose, so only the counts that the user listed have a claim each. */
function buildSloClaims(result: TeamResult, team: Team): Claim[] {
	const firstFailingLevel = findFirstFailingLevel(team.levels);
	const levels = team.searched ? team.levels.filter(level => level.developers === team.developers) : team.levels;
	return levels.flatMap(level => {
		const subject = formatPlural(level.developers, 'developer');
		const violationRatio = 1 - Math.min(level.on_time_share ?? 1, level.fast_enough_share ?? 1);
		const evidence = {subject, observed: Math.round(violationRatio * level.calls), total: level.calls};
		if (level.meets_slo) return createClaim('slo', 'pass', `The SLO is met with ${subject}.`, evidence);
		if (level.meets_slo === null)
			return firstFailingLevel || team.developers
				? createUnknownClaim('slo', `The SLO is undecided with ${subject}.`, subject)
				: [];
		if (firstFailingLevel && level !== firstFailingLevel) return [];
		const fix = findTeamFinding(result, team, 'team_limit')?.advice ?? null;
		return createClaim('slo', 'warning', describeBottleneck(team), {...evidence, fix});
	});
}

function buildMeasurementClaims(result: TeamResult, team: Team): Claim[] {
	if (!formatTeamHeadline(team)) return [];
	const {slowCount: observed, total} = auditDecodeRate(result, team);
	const evidence = {subject: 'decode rate', observed, total};
	const finding = findTeamFinding(result, team, 'team_drift');
	if (finding) return [{...createFindingClaim(finding), ...evidence}];
	// Under heavy load every response overlaps a prefill. The run's own `measurement` claim then stands alone.
	if (total === 0) return [];
	const detail = `${formatCount(total - observed)} of ${formatPlural(total, 'response')} decoded as fast as calibrated.`;
	return [createClaim('measurement', 'pass', detail, evidence)];
}

/** A team that can fill the KV cache is expected to have evictions, in up to this fraction of its requests. */
const maxEvictionRatio = 0.15;

/** A finding about the cache, or a missed SLO with its bottleneck, already explains any misses. */
function buildCacheClaims(result: TeamResult, team: Team): Claim[] {
	const {observed, total} = countTeamCacheMisses(result, team);
	const isExplained =
		result.findings.some(({code, severity}) => severity !== 'info' && getFindingClaimId(code) === 'cache') ||
		(!team.searched && findFirstFailingLevel(team.levels));
	if (!team.developers || total === 0 || isExplained) return [];
	const maxTokens = team.developers * (team.workload?.context_tokens[1] ?? 0);
	const canFillCache = maxTokens > (team.calibration?.pool_tokens ?? result.server.pool_tokens ?? 0);
	const status = observed > (canFillCache ? total * maxEvictionRatio : 0) ? 'warning' : 'pass';
	const detail = `${formatCount(observed)} of ${formatPlural(total, 'request')} under load missed the prefix cache.`;
	return [createClaim('cache', status, detail, {subject: 'team', observed, total})];
}

export const buildTeamClaims = (result: TeamResult): Claim[] =>
	result.teams.flatMap(team => [
		buildCapacityClaim(result, team),
		...buildSloClaims(result, team),
		...buildCacheClaims(result, team),
		...buildMeasurementClaims(result, team),
	]);

/** Evaluates `--require developers=N` for each team step. An uncertain count does not meet it. */
export const buildDeveloperRequirementClaims = (result: TeamResult, requiredCount: number): Claim[] => {
	const createRequirementClaim = (status: ClaimStatus, observation: string, fix: string | null = null) =>
		createClaim('requirement', status, `${observation}, and --require asks for ${formatCount(requiredCount)}.`, {
			subject: 'developers',
			observed: Number(status === 'fail'),
			total: Number(status !== 'unknown'),
			fix,
		});
	if (result.teams.length === 0) return [createRequirementClaim('unknown', 'No team was measured')];
	return result.teams.map(team => {
		const failingLevel = findFirstFailingLevel(team.levels);
		if (failingLevel && failingLevel.developers <= requiredCount)
			return createRequirementClaim(
				'fail',
				`The SLO is missed with ${formatPlural(failingLevel.developers, 'developer')}`,
				findTeamFinding(result, team, 'team_limit')?.advice,
			);
		const confirmedText = team.developers
			? `The SLO is met with ${formatPlural(team.developers, 'developer')}`
			: 'No count of developers is confirmed';
		if ((team.developers ?? 0) < requiredCount)
			return createRequirementClaim(
				'unknown',
				confirmedText,
				`Measure that count with --set developers=${requiredCount}.`,
			);
		return describeUncertainty(result, team)
			? createRequirementClaim('unknown', 'The count of developers is uncertain')
			: createRequirementClaim('pass', confirmedText);
	});
};
