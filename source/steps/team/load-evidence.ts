/** Evidence from a team's own requests on whether its count can be trusted. */
import {findPartitionPoint} from '../../base/binary-search.ts';
import {computeMedian, computeRatio, computeSum} from '../../base/statistics.ts';
import type {RequestRecord} from '../../schema/request.ts';
import {isSucceeded} from '../../schema/run-log.ts';
import {countCacheMisses} from '../shared/cache-misses.ts';
import {getCountedRequests} from './counted-requests.ts';
import type {ServerCalibration, Team, TeamLevel, TeamResult} from './schema.ts';

const getLevelRequests = ({requests}: TeamResult, {step}: Team, {index}: TeamLevel): RequestRecord[] =>
	requests.filter(request => request.step === step && request.level_index === index);

/** Returns the succeeded requests of the levels that the result recommends or that the user listed. */
export const getRelevantRequests = (result: TeamResult, team: Team): RequestRecord[] =>
	team.levels
		.filter(level => !team.searched || level.developers <= Math.max(1, team.developers ?? 1))
		.flatMap(level => getCountedRequests(getLevelRequests(result, team, level), level.settled_s))
		.filter(isSucceeded);

/** Responses with a smaller fraction of their requested length make the load significantly lighter. */
const minOutputRatio = 0.9;

/** Returns the fraction of the requested output tokens that the responses had, or null unless it is too low. */
export function findOutputShortfall(result: TeamResult, team: Team): number | null {
	const requests = getRelevantRequests(result, team).filter(
		request => !request.estimated && request.target_output_tokens !== null,
	);
	const outputRatio = computeRatio(
		computeSum(requests.map(request => request.output_tokens)),
		computeSum(requests.map(request => request.target_output_tokens)),
	);
	return outputRatio !== null && outputRatio < minOutputRatio ? outputRatio : null;
}

export const countTeamCacheMisses = (result: TeamResult, team: Team) =>
	countCacheMisses(getRelevantRequests(result, team));

type Interval = [start_s: number, end_s: number];

/** Returns a function that counts the `intervals` that overlap an interval, in logarithmic time. */
function createOverlapCounter(intervals: Interval[]): (interval: Interval) => number {
	const starts = intervals.map(([start_s]) => start_s).sort((a, b) => a - b);
	const ends = intervals.map(([, end_s]) => end_s).sort((a, b) => a - b);
	return ([start_s, end_s]) =>
		findPartitionPoint(starts, time_s => time_s >= end_s) - findPartitionPoint(ends, time_s => time_s > start_s);
}

/** A request without an end time is assumed to last until the level ends. */
const getEndTime = (request: RequestRecord) =>
	request.sent_s + (request.e2e_s ?? (request.outcome === 'aborted' ? Number.POSITIVE_INFINITY : 0));

export const getPrefillInterval = (request: RequestRecord): Interval => [
	request.sent_s,
	request.ttft_s === null ? getEndTime(request) : request.sent_s + request.ttft_s,
];

export const getDecodeInterval = (request: RequestRecord): Interval => [
	getPrefillInterval(request)[1],
	getEndTime(request),
];

/** Returns a lower bound of the decode rate that the calibration predicts for `streamCount` long contexts. */
function predictDecodeRate({decode}: ServerCalibration, streamCount: number): number | null {
	const batches = decode.filter(batch => batch.context_tokens === 0).sort((a, b) => a.streams - b.streams);
	const batch = batches.find(({streams}) => streams >= streamCount) ?? batches.at(-1);
	const longContext = decode.find(({context_tokens}) => context_tokens > 0);
	if (!batch || !batches[0] || !longContext) return null;
	const contextCost_s = Math.max(0, 1 / longContext.tok_s - 1 / batches[0].tok_s);
	return 1 / (Math.max(1, streamCount / batch.streams) / batch.tok_s + streamCount * contextCost_s);
}

type DecodeSample = {measured_tok_s: number; expected_tok_s: number};

/** Pairs each response that no prefill interfered with, and the calibrated rate at its concurrency. */
function collectDecodeSamples(requests: RequestRecord[], calibration: ServerCalibration): DecodeSample[] {
	const countPrefills = createOverlapCounter(requests.map(getPrefillInterval));
	const countStreams = createOverlapCounter(requests.map(getDecodeInterval));
	return requests.flatMap(request => {
		const interval = getDecodeInterval(request);
		if (!isSucceeded(request) || !request.decode_tok_s || countPrefills(interval) > 0) return [];
		const expected_tok_s = predictDecodeRate(calibration, Math.max(1, countStreams(interval)));
		return expected_tok_s ? {measured_tok_s: request.decode_tok_s, expected_tok_s} : [];
	});
}

/** Speculative decoding varies with the text, so a smaller factor is no evidence of a change. */
const minSlowdownFactor = 2;
const minSlowSamples = 3;
const minSlowRatio = 0.25;

export type DecodeAudit = {
	total: number;
	slowCount: number;
	/** The median rates of the slow responses. Null unless they are frequent enough to show a change of speed. */
	slowdown: DecodeSample | null;
};

/** Compares the decode rate under load with the calibration. */
export function auditDecodeRate(result: TeamResult, team: Team): DecodeAudit {
	const {calibration, levels} = team;
	const samplesByLevel = calibration
		? levels.map(level => collectDecodeSamples(getLevelRequests(result, team, level), calibration))
		: [];
	const isSlow = (sample: DecodeSample) => sample.measured_tok_s * minSlowdownFactor <= sample.expected_tok_s;
	const hasSlowdown = samplesByLevel.some(
		samples => samples.filter(isSlow).length >= Math.max(minSlowSamples, samples.length * minSlowRatio),
	);
	const slowSamples = samplesByLevel.flat().filter(isSlow);
	const computeMedianRate = (key: keyof DecodeSample) => computeMedian(slowSamples.map(sample => sample[key])) ?? 0;
	return {
		total: samplesByLevel.flat().length,
		slowCount: slowSamples.length,
		slowdown: hasSlowdown
			? {measured_tok_s: computeMedianRate('measured_tok_s'), expected_tok_s: computeMedianRate('expected_tok_s')}
			: null,
	};
}
