import {computeMean, computeMedian} from '../base/statistics.ts';
import type {Result} from '../results/schema.ts';
import type {Level} from '../schema/level.ts';
import type {RequestRecord} from '../schema/request.ts';
import {stepKinds} from '../steps/all-kinds.ts';
import {
	compareEndToEndLatency,
	createSucceededRequestLookup,
	splitIntoBatches,
} from '../steps/shared/comparison/batches.ts';
import {
	createFailureEntries,
	createRowLocation,
	createSpeedEntries,
	createUnmatchedEntries,
	createUnmatchedEntry,
	filterCompletePairs,
	isPositiveNumber,
	isSameSize,
	matchByKey,
} from '../steps/shared/comparison/entries.ts';
import {estimateFromTotals} from '../steps/shared/comparison/estimate.ts';
import {createTailEntries} from '../steps/shared/comparison/tail-latency.ts';
import type {ComparisonEntry} from '../steps/shared/comparison/types.ts';
import {describeWorkloadChanges} from '../steps/shared/comparison/workload-labels.ts';

type LevelWithRequests = {level: Level; requests: RequestRecord[]};

function findLevelsWithoutSection(result: Result): LevelWithRequests[] {
	const stepsWithSection = new Set(
		stepKinds.flatMap(kind => kind.listSectionSteps(result)).map(section => section.step),
	);
	const levels = result.levels.filter(
		({step, status, role}) => status !== 'pending' && role === 'load' && !stepsWithSection.has(step),
	);
	if (levels.length === 0) return [];
	const getLevelRequests = createSucceededRequestLookup(result);
	return levels.map(level => ({level, requests: getLevelRequests(level)}));
}

function compareLevels(before: LevelWithRequests, after: LevelWithRequests): ComparisonEntry[] {
	const {name, concurrency} = before.level;
	const location = createRowLocation(name);
	for (const field of ['prompt_tokens', 'output_tokens'] as const) {
		const [meanBefore, meanAfter] = [before, after].map(side =>
			computeMean(side.requests.map(request => request[field])),
		);
		if (!isSameSize(meanBefore, meanAfter) && ![before, after].some(side => side.level.status === 'truncated')) {
			const change = {name: field, before: meanBefore?.toFixed(0) ?? null, after: meanAfter?.toFixed(0) ?? null};
			return [createUnmatchedEntry(location, `the workloads differ: ${describeWorkloadChanges([change])}`)];
		}
	}
	const getFailureCount = ({level}: LevelWithRequests) => ({
		failed: level.requests_failed,
		total: level.requests_failed + level.requests_ok,
	});
	const failureEntries = createFailureEntries(
		location,
		'failed requests',
		getFailureCount(before),
		getFailureCount(after),
	);
	if ([before, after].some(side => side.requests.some(request => request.truncated)))
		return [...failureEntries, createUnmatchedEntry(location, 'the server truncated prompts')];

	const requestPairs = matchByKey(
		before.requests,
		after.requests,
		request => `${request.agent} ${request.turn}`,
	).matched;
	const extractPairs = (field: 'ttft_s' | 'decode_tok_s' | 'e2e_s') =>
		requestPairs.map(([baseline, candidate], index) => ({
			at: index + 1,
			before: baseline[field],
			after: candidate[field],
		}));
	const durations = filterCompletePairs(extractPairs('e2e_s'));
	const span_s = computeMedian(durations.map(pair => pair.before));
	const batches = splitIntoBatches(name, before.requests, after.requests, concurrency);
	const entries = [
		...createSpeedEntries({...location, metric: 'TTFT', unit: 's', axis: 'request'}, extractPairs('ttft_s')),
		...createSpeedEntries(
			{...location, metric: 'decode', unit: 'tok/s', axis: 'request', span_s},
			extractPairs('decode_tok_s'),
		),
		...compareEndToEndLatency({...location, metric: 'whole request'}, batches),
	];
	const throughputBefore = before.level.output_tok_s;
	const throughputAfter = after.level.output_tok_s;
	if (before.requests.length !== after.requests.length) {
		entries.push(
			createUnmatchedEntry(
				location,
				`${before.requests.length} requests finished before and ${after.requests.length} after`,
			),
		);
	} else if (isPositiveNumber(throughputBefore) && isPositiveNumber(throughputAfter) && durations.length > 0) {
		const estimate = estimateFromTotals(throughputBefore, throughputAfter, durations);
		entries.push({speed: {...location, metric: 'throughput', unit: 'tok/s', pairs: [], span_s, estimate}});
	}
	return [...entries, ...createTailEntries(location, batches), ...failureEntries];
}

/** Compares the steps that have no section level by level, pairing requests in send order. */
export function compareOtherLevels(before: Result, after: Result): ComparisonEntry[] {
	const levels = matchByKey(findLevelsWithoutSection(before), findLevelsWithoutSection(after), ({level}) =>
		[level.kind, level.name, level.concurrency].join(),
	);
	return [
		...levels.matched.flatMap(([baseline, candidate]) => compareLevels(baseline, candidate)),
		...createUnmatchedEntries(levels, ({level}) => createRowLocation(`${level.name} (${level.concurrency} at once)`)),
	];
}
