import {formatCount, formatDuration, formatPercent, formatTokenRate} from '../../base/format.ts';
import {filterNonNull} from '../../base/statistics.ts';
import type {Result} from '../../results/schema.ts';
import {type Claim, type ClaimStatus, createClaim} from '../../schema/claims.ts';
import type {Slo} from '../../schema/fields.ts';
import type {RequestRecord} from '../../schema/request.ts';
import type {RequirementKey, Requirements} from '../../schema/requirements.ts';
import {formatSentence} from '../../schema/rule.ts';
import {isSucceeded} from '../../schema/run-log.ts';
import {sloAttainmentTarget} from '../../schema/slo.ts';
import type {Loop, LoopLevel} from '../../steps/loop/schema.ts';

/** A metric value and, if it applies to one level, that level. */
type LevelMetric = {value: number | null; level?: LoopLevel};

type MetricDefinition = {
	label: string;
	bound: 'at most' | 'at least';
	formatValue(value: number): string;
	/** Formats with `digits` significant digits. Defaults to the plain number. */
	formatExactValue?(value: number, digits: number): string;
};

const formatExactPercent = (value: number, digits: number) => `${Number((value * 100).toPrecision(digits))}%`;

const formatTokenCount = (value: number) => `${formatCount(value)} tokens`;

const metricDefinitions: Record<RequirementKey | keyof Slo, MetricDefinition> = {
	ttft_s: {label: 'TTFT', bound: 'at most', formatValue: formatDuration},
	stall_s: {label: 'the longest stall', bound: 'at most', formatValue: formatDuration},
	e2e_s: {label: 'turn latency', bound: 'at most', formatValue: formatDuration},
	decode_tok_s: {label: 'the decode rate', bound: 'at least', formatValue: formatTokenRate},
	hit_rate: {
		label: 'the hit rate',
		bound: 'at least',
		formatValue: formatPercent,
		formatExactValue: formatExactPercent,
	},
	window: {label: 'the context length', bound: 'at least', formatValue: formatTokenCount},
	pool_tokens: {label: 'the KV cache', bound: 'at least', formatValue: formatTokenCount},
};

const compareBestFirst = ({bound}: MetricDefinition, a: number, b: number) => (bound === 'at most' ? a - b : b - a);

function getRequestMetric(request: RequestRecord, key: keyof Slo): number | null {
	const value = request[key];
	// Inter-chunk gaps of a buffered response do not measure the server.
	if (key === 'stall_s') return request.buffered ? null : value;
	return value === null || key === 'decode_tok_s' ? value : value + (request.schedule_delay_s ?? 0);
}

/**
 * Per level, the value of `key` that a fraction `sloAttainmentTarget` of its turns achieve. Null if fewer than half of
 * the turns have a value.
 */
const computeTurnPercentiles = ({requests}: Result, loops: Loop[], key: keyof Slo): LevelMetric[] =>
	loops.flatMap(({step, levels}) =>
		levels.map(level => {
			const turns = requests.filter(
				request => request.step === step && request.level_index === level.index && isSucceeded(request),
			);
			const sortedValues = filterNonNull(turns.map(turn => getRequestMetric(turn, key))).sort((a, b) =>
				compareBestFirst(metricDefinitions[key], a, b),
			);
			const value = sortedValues[Math.ceil(sortedValues.length * sloAttainmentTarget) - 1] ?? null;
			return {value: sortedValues.length * 2 < turns.length ? null : value, level};
		}),
	);

function getRequirementSamples(result: Result, key: RequirementKey): LevelMetric[] {
	const levels = result.loops.flatMap(loop => loop.levels);
	switch (key) {
		case 'window':
			return [{value: result.server.window}];
		case 'pool_tokens':
			return [{value: result.capacity.pool_tokens ?? result.server.pool_tokens}];
		case 'decode_tok_s':
			return levels.map(level => ({value: level.decode_tok_s_per_stream, level}));
		case 'hit_rate':
			return levels.filter(level => level.mode === 'warm').map(level => ({value: level.prefix_cache_hit_rate, level}));
		default:
			return computeTurnPercentiles(result, result.loops, key);
	}
}

/** Formats `value` and `limit` with enough significant digits to tell them apart. */
function formatValueAndLimit({formatValue, formatExactValue}: MetricDefinition, value: number, limit: number) {
	if (value === limit || formatValue(value) !== formatValue(limit)) return [formatValue(value), formatValue(limit)];
	let digits = 3;
	while (value.toPrecision(digits) === limit.toPrecision(digits)) digits++;
	return formatExactValue
		? [formatExactValue(value, digits), formatExactValue(limit, digits)]
		: [`${formatValue(value)} (${Number(value.toPrecision(digits))})`, formatValue(limit)];
}

/** Compares the worst of `samples` with `limit`. */
function buildThresholdClaim(
	id: 'slo' | 'requirement',
	key: keyof typeof metricDefinitions,
	limit: number,
	samples: LevelMetric[],
): Claim {
	const definition = metricDefinitions[key];
	const measuredSamples = samples.flatMap(({value, level}) => (value === null ? [] : [{value, level}]));
	const worstSample = measuredSamples.sort((a, b) => compareBestFirst(definition, a.value, b.value)).at(-1);
	const observed = measuredSamples.filter(({value}) => compareBestFirst(definition, value, limit) > 0).length;
	const [valueText, limitText] = formatValueAndLimit(definition, worstSample?.value ?? limit, limit);
	const create = (status: ClaimStatus, observation: string, fix: string | null = null) => {
		const clause = `${definition.label} ${observation}, and ${id === 'slo' ? 'the SLO' : '--require'} asks for ${definition.bound} ${limitText}`;
		return createClaim(id, status, formatSentence(clause), {
			subject: key,
			observed,
			total: measuredSamples.length,
			fix,
		});
	};
	if (observed === 0 && (!worstSample || measuredSamples.length < samples.length))
		return create('unknown', 'could not be measured');
	const observation = `is ${valueText}${worstSample?.level ? ` in "${worstSample.level.name}"` : ''}`;
	const maxHitRate = key === 'hit_rate' ? (worstSample?.level?.prefix_cache_expected_hit_rate ?? 1) : limit;
	const [maxHitRateText] = formatValueAndLimit(definition, maxHitRate, limit);
	const fix = maxHitRate < limit ? `Lower the limit: a perfect cache gets ${maxHitRateText} on these turns.` : null;
	return create(observed > 0 ? 'fail' : 'pass', observation, fix);
}

export const buildSloClaims = (result: Result): Claim[] =>
	result.scenario.steps.flatMap(({slo}, step) => {
		const loops = result.loops.filter(loop => loop.step === step);
		const limits = Object.entries(slo ?? {}) as [keyof Slo, number][];
		return limits.map(([key, limit]) =>
			buildThresholdClaim('slo', key, limit, computeTurnPercentiles(result, loops, key)),
		);
	});

/** `hit_rate=0` needs no measurement: it accepts a server without a cache. */
export const buildRequirementClaims = (result: Result, requirements: Requirements): Claim[] =>
	(Object.entries(requirements) as [RequirementKey, number][]).map(([key, limit]) =>
		key === 'hit_rate' && limit === 0
			? createClaim('requirement', 'pass', 'A server without a cache is accepted.', {
					subject: key,
					observed: 0,
					total: 1,
				})
			: buildThresholdClaim('requirement', key, limit, getRequirementSamples(result, key)),
	);
