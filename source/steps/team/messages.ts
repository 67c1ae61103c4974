/** Messages that describe a team result, for its verdict, page and findings. */

import {formatCount, formatDuration, formatPercent, formatPlural, formatTokenRate} from '../../base/format.ts';
import {formatList} from '../../base/format-list.ts';
import {stripTrailingPeriod} from '../../base/text.ts';
import type {Slo} from '../../schema/fields.ts';
import {formatSentence} from '../../schema/rule.ts';
import type {Advice} from '../../schema/server.ts';
import {getColorIfAbove, getColorIfBelow} from '../page-helpers.ts';
import {minRequests} from './evaluate-slo.ts';
import {findFirstFailingLevel, isBracketed} from './outcome.ts';
import type {Team, TeamBottleneck, TeamLevel} from './schema.ts';

/** Formats an SLO limit as the user wrote it: 5 s, not 5.00 s. */
const formatLimit = (value: number, unit: string) => `${value} ${unit}`;

/** Such as "their first token within 5 s and 20 tok/s". */
function describeSlo({ttft_s, decode_tok_s, stall_s, e2e_s}: Slo, determiner = 'their'): string {
	const parts = [
		ttft_s && `${determiner} TTFT within ${formatLimit(ttft_s, 's')}`,
		e2e_s && `latency within ${formatLimit(e2e_s, 's')}`,
		stall_s && `no stall over ${formatLimit(stall_s, 's')}`,
		decode_tok_s && `at least ${formatLimit(decode_tok_s, 'tok/s')}`,
	];
	return formatList(parts.flatMap(part => part || []));
}

/** Such as "5 s, 20 tok/s". */
export const formatShortSlo = ({ttft_s, decode_tok_s, stall_s, e2e_s}: Slo): string =>
	[
		ttft_s && formatLimit(ttft_s, 's'),
		e2e_s && `turn ${formatLimit(e2e_s, 's')}`,
		stall_s && `stall ${formatLimit(stall_s, 's')}`,
		decode_tok_s && formatLimit(decode_tok_s, 'tok/s'),
	]
		.filter(Boolean)
		.join(', ');

export const bottleneckNames: Record<TeamBottleneck, string> = {
	kv_pool: 'KV cache',
	prefill: 'prefill',
	decode: 'decoding',
	slots: 'slots',
	routing: 'routing',
	rate_limit: 'rate limit',
	errors: 'errors',
	max_developers: 'max_developers',
};

const bottleneckSentences: Record<TeamBottleneck, string> = {
	kv_pool: 'The KV cache is the limit.',
	prefill: 'The speed of prefill is the limit.',
	decode: 'The speed of decoding is the limit.',
	slots: 'The number of slots is the limit.',
	routing: 'Routing is the limit: turns reach replicas that do not hold their conversation.',
	rate_limit: 'Admission control or a rate limit rejects further requests.',
	errors: 'Failed requests are the limit.',
	max_developers: 'The search stopped at max_developers.',
};

const toSentence = (text: string) => formatSentence(stripTrailingPeriod(text));

export function getBottleneckFix(limit: TeamBottleneck, team: Team, advice: Advice): string {
	const fixes: Record<TeamBottleneck, string> = {
		kv_pool: `for more, ${advice.growPool}`,
		prefill: `for more, ${advice.speedPrefill}`,
		decode: `for more, ${advice.speedDecode}`,
		slots: `for more, ${advice.growSlots}`,
		routing: advice.keepTogether,
		rate_limit: advice.liftRateLimit,
		errors: "look in the server's log for why they failed",
		max_developers: `to continue, add --set max_developers=${(team.developers ?? 1) * 2}`,
	};
	return toSentence(fixes[limit]);
}

export const typicalSearchTimeText = 'A search usually takes about 10 minutes.';

/**
 * Whether the level's hit rate shows its KV cache or routing bottleneck. Requests that waited for KV cache space until
 * the level ended report no hit rate.
 */
export const hasHitRateLoss = ({limit, hit_rate, expected_hit_rate}: TeamLevel): boolean =>
	(limit === 'kv_pool' || limit === 'routing') &&
	hit_rate !== null &&
	hit_rate < (expected_hit_rate ?? 1) &&
	formatPercent(hit_rate) !== formatPercent(expected_hit_rate);

/** Such as "At 16, p95 TTFT is 14 s." */
function describeViolation(level: TeamLevel, slo: Slo): string {
	const metricTexts = [
		level.calls_failed > 0 && `${formatCount(level.calls_failed)} of ${formatPlural(level.calls, 'request')} failed`,
		getColorIfAbove(level.ttft_p95_s, slo.ttft_s) && `p95 TTFT is ${formatDuration(level.ttft_p95_s)}`,
		getColorIfAbove(level.stall_p95_s, slo.stall_s) && `p95 stall is ${formatDuration(level.stall_p95_s)}`,
		getColorIfAbove(level.e2e_p95_s, slo.e2e_s) && `p95 time per turn is ${formatDuration(level.e2e_p95_s)}`,
		getColorIfBelow(level.decode_p25_tok_s, slo.decode_tok_s) &&
			`a quarter of requests get ${formatTokenRate(level.decode_p25_tok_s)} or less`,
		hasHitRateLoss(level)
			? `cache hits are ${formatPercent(level.hit_rate)} where ${formatPercent(level.expected_hit_rate)} are possible`
			: level.limit === 'kv_pool' && 'the conversations fill the KV cache',
	].flatMap(metricText => metricText || []);
	const evidenceText =
		metricTexts.length > 0 ? formatList(metricTexts) : `${formatPercent(level.on_time_share)} of requests are on time`;
	return `At ${formatCount(level.developers)}, ${evidenceText}.`;
}

/** Describes the bottleneck and its evidence. Empty if none was found. */
export function describeBottleneck({developers, limit, levels, slo, predicted}: Team): string {
	const failingLevel = findFirstFailingLevel(levels);
	const affinityCapacity = predicted?.kept_together ?? 0;
	const benefitsFromAffinity = limit === 'routing' && affinityCapacity > (developers ?? 0);
	const sentences = [
		limit && bottleneckSentences[limit],
		failingLevel && describeViolation(failingLevel, slo),
		benefitsFromAffinity &&
			`With each conversation kept on one replica, about ${formatCount(affinityCapacity)} are predicted.`,
	];
	return sentences.filter(Boolean).join(' ');
}

/** Describes the confidence range. Empty if it contains only the result itself. */
export function describeRange({developers, developers_range}: Team): string {
	const [lowerBound, upperBound] = developers_range ?? [];
	if (
		typeof lowerBound !== 'number' ||
		typeof upperBound !== 'number' ||
		lowerBound === upperBound ||
		developers === null
	)
		return '';
	return `Allowing for noise, the result is ${formatCount(lowerBound)} to ${formatCount(upperBound)}.`;
}

/** The result in one sentence. Null until a level has an outcome. */
export function formatTeamHeadline(team: Team): string | null {
	const {developers, slo} = team;
	const failingLevel = findFirstFailingLevel(team.levels);
	if (developers === 0) return `Not even one developer gets ${describeSlo(slo, 'the')}.`;
	if (developers === null)
		return failingLevel
			? `Fewer than ${formatPlural(failingLevel.developers, 'developer')} get ${describeSlo(slo)}.`
			: null;
	const subject = `${isBracketed(team) ? '' : 'At least '}${formatPlural(developers, 'developer')}`;
	return developers === 1 ? `${subject} gets ${describeSlo(slo, 'the')}.` : `${subject} get ${describeSlo(slo)}.`;
}

export const describeObstacle = ({obstacle}: Team): string | null =>
	obstacle && `The team step could not continue: ${stripTrailingPeriod(obstacle)}.`;

/** Explains why no level has an outcome. */
export function describeMissingResult({predicted, levels}: Team): string {
	const predictionText = predicted
		? ` About ${formatCount(predicted.developers)} are predicted, which no load has confirmed.`
		: '';
	const lastLevel = levels.at(-1);
	if (lastLevel?.status === 'truncated')
		return 'No count of developers was decided, since the server truncated their prompts.';
	const hasNoRates =
		lastLevel?.status === 'ok' && lastLevel.calls >= minRequests && lastLevel.fast_enough_share === null;
	if (hasNoRates)
		return `No count of developers was decided, since the responses show no decode rate.${predictionText}`;
	return `No count of developers was measured for long enough to decide it.${predictionText}`;
}
