import {formatCount, formatDuration, formatPlural, formatTokenRate, formatTokens} from '../../base/format.ts';
import {type FindingRule, findMaxBy, formatSentence, type Observation} from '../../schema/rule.ts';
import {buildAdmissionAdvice} from '../admission.ts';
import {auditDecodeRate, getDecodeInterval, getPrefillInterval, getRelevantRequests} from './load-evidence.ts';
import {describeBottleneck, describeObstacle, getBottleneckFix} from './messages.ts';
import {findFirstFailingLevel} from './outcome.ts';
import type {Team, TeamResult} from './schema.ts';

/** A shorter gap in a streamed response is barely noticeable. */
const noticeableStall_s = 1;

/** Sessions scaled by a factor above this are treated as full size. */
const negligibleShrinkScale = 0.95;

type TeamRule = (team: Team, context: Parameters<FindingRule<TeamResult>>[0]) => Observation | null;

const createPerTeamRule =
	(rule: TeamRule): FindingRule<TeamResult> =>
	context =>
		context.result.teams.flatMap(team => {
			const observation = rule(team, context);
			return observation ? {...observation, at: {step: team.step, name: null}} : [];
		});

const detectTeamStopped: TeamRule = team => {
	const message = describeObstacle(team);
	if (!message) return null;
	const advice = team.workload
		? "The server's log should say more. For shorter sessions, add --set context_tokens=FIRST,LAST."
		: 'Run turnscope check for the cause and its fix, or choose another client with --as.';
	return {code: 'team_stopped', severity: 'error', message, advice};
};

const detectBottleneck: TeamRule = (team, {result, advice}) =>
	team.limit && {
		code: 'team_limit',
		severity: 'info',
		message: describeBottleneck(team),
		advice: getBottleneckFix(team.limit, team, {
			...advice,
			liftRateLimit: buildAdmissionAdvice(result.requests, advice),
		}),
	};

const detectShrunkSessions: TeamRule = ({workload}, {result, advice}) => {
	if (!workload || workload.context_scale > negligibleShrinkScale) return null;
	const [firstTokens, lastTokens = 0] = workload.context_tokens;
	const contextLength = result.server.window;
	const isContextLengthBound = contextLength !== null && contextLength <= (result.server.pool_tokens ?? contextLength);
	return {
		code: 'sessions_shrunk',
		severity: 'warning',
		message: `Sessions run from ${formatTokens(firstTokens)} to ${formatTokens(lastTokens)} tokens, not to ${formatTokens(Math.round(lastTokens / workload.context_scale))}, to fit the server's ${isContextLengthBound ? `${formatTokens(contextLength)} context` : 'limit on one request'}. The count holds for clients that compact that early.`,
		advice: `${advice.growWindow}, and run it again.`,
	};
};

const getStallThreshold = ({slo}: Team) => Math.min(noticeableStall_s, slo.stall_s ?? noticeableStall_s);

/** A prefill explains a stall if it overlaps the response for at least this fraction of the stall. */
const minPrefillOverlapRatio = 0.8;

const detectLoadStalls: TeamRule = (team, {result, advice}) => {
	const requests = getRelevantRequests(result, team).filter(request => !request.buffered && request.stall_s !== null);
	const stalledRequests = requests.filter(request => (request.stall_s ?? 0) > getStallThreshold(team));
	const worstRequest = findMaxBy(stalledRequests, request => request.stall_s);
	if (!worstRequest?.stall_s) return null;
	const [decodeStart_s, decodeEnd_s] = getDecodeInterval(worstRequest);
	const minOverlap_s = worstRequest.stall_s * minPrefillOverlapRatio;
	const isBlockedByPrefill = result.requests
		.map(getPrefillInterval)
		.some(([start_s, end_s]) => Math.min(end_s, decodeEnd_s) - Math.max(start_s, decodeStart_s) >= minOverlap_s);
	return {
		code: 'stalls',
		severity: 'warning',
		message: `${formatCount(stalledRequests.length)} of ${formatPlural(requests.length, 'response')} stalled for over ${getStallThreshold(team)} s under load, the longest for ${formatDuration(worstRequest.stall_s)}.`,
		advice: isBlockedByPrefill
			? formatSentence(advice.shortenStalls)
			: "No prefill explains the longest stall. Look for other clients, and at the server's log.",
	};
};

const detectSpeedDrift: TeamRule = (team, {result}) => {
	const {slowdown, slowCount, total} = auditDecodeRate(result, team);
	return (
		slowdown && {
			code: 'team_drift',
			severity: 'warning',
			message: `Decoding slowed from ${formatTokenRate(slowdown.expected_tok_s)} in the calibration to ${formatTokenRate(slowdown.measured_tok_s)} in ${formatCount(slowCount)} of ${formatPlural(total, 'comparable response')}.`,
			advice: 'Look for other clients or a throttled GPU, and run it again.',
		}
	);
};

const detectProbeStall: TeamRule = (team, {advice}) => {
	const stall = team.calibration?.stall;
	if (!stall || stall.stall_s < getStallThreshold(team)) return null;
	return {
		code: 'stalls',
		severity: 'warning',
		message: `One cold prompt of ${formatTokens(Math.round(stall.prompt_tokens))} tokens stalled another agent's response for ${formatDuration(stall.stall_s)}. Its prefill took ${formatDuration(stall.prefill_s)}.`,
		advice: formatSentence(advice.shortenStalls),
	};
};

const detectStalls: TeamRule = (team, context) => detectLoadStalls(team, context) ?? detectProbeStall(team, context);

const detectInconsistentLevels: TeamRule = team => {
	const failingLevel = findFirstFailingLevel(team.levels);
	const largerPassingLevel = team.levels.findLast(
		level => failingLevel && level.meets_slo && level.developers > failingLevel.developers,
	);
	if (!failingLevel || !largerPassingLevel) return null;
	return {
		code: 'team_unsteady',
		severity: 'warning',
		message: `${formatPlural(failingLevel.developers, 'developer')} missed the SLO, yet ${formatCount(largerPassingLevel.developers)} met it. The result is the smaller count.`,
		advice: 'Measure each count for longer with --set duration_s=600, while no one else uses the server.',
	};
};

export const teamRules = [
	detectTeamStopped,
	detectBottleneck,
	detectShrunkSessions,
	detectStalls,
	detectSpeedDrift,
	detectInconsistentLevels,
].map(createPerTeamRule);
