import type {OptionalNumber} from '../../base/format.ts';
import {computeMean, computeRatio} from '../../base/statistics.ts';
import type {RequestRecord} from '../../schema/request.ts';
import {type BatchPair, createSucceededRequestLookup, splitIntoBatches} from '../shared/comparison/batches.ts';
import {diffSettings} from '../shared/comparison/configuration-diff.ts';
import {
	countFailures,
	createFailureEntries,
	createRowLocation,
	createSpeedEntries,
	createUnmatchedEntries,
	createUnmatchedEntry,
	createUnmeasuredEntry,
	getConfigurationName,
	isPositiveNumber,
	isSameSize,
	matchByKey,
	matchSections,
} from '../shared/comparison/entries.ts';
import {estimateFromRounds} from '../shared/comparison/estimate.ts';
import {createTailEntries} from '../shared/comparison/tail-latency.ts';
import type {ComparisonEntry} from '../shared/comparison/types.ts';
import {describeWorkloadChanges} from '../shared/comparison/workload-labels.ts';
import {isRoundComplete} from './rounds.ts';
import type {Matrix, MatrixCase, MatrixResult, MatrixRound} from './schema.ts';

/** `requests` is empty for a file that contains only round summaries. */
type RoundWithRequests = MatrixRound & {requests: RequestRecord[]};
type MeasuredMatrixCase = {summary: MatrixCase; rounds: RoundWithRequests[]; isTruncated: boolean};

const metrics: {metric: string; unit: 's' | 'tok/s'; getValue: (round: RoundWithRequests) => OptionalNumber}[] = [
	{metric: 'TTFT', unit: 's', getValue: round => computeRatio(round.median_ttft_ms, 1000)},
	{metric: 'decode (p95)', unit: 'tok/s', getValue: round => computeRatio(1000, round.p95_tpot_ms)},
	{metric: 'whole request', unit: 's', getValue: round => computeMean(round.requests.map(request => request.e2e_s))},
	{metric: 'throughput', unit: 'tok/s', getValue: round => round.output_throughput},
];

/** Minimum number of cases for a pooled summary row. */
export const minCasesToPool = 4;

const getCaseShape = ({
	summary: {input_tokens, output_tokens, concurrency, rate, num_prompts},
}: MeasuredMatrixCase) => ({
	input_tokens,
	output_tokens,
	concurrency,
	rate,
	num_prompts,
});

function collectCases(matrix: Matrix, result: MatrixResult): MeasuredMatrixCase[] {
	const rounds = Map.groupBy(matrix.core_round_data, round => round.case);
	const getLevelRequests = createSucceededRequestLookup(result);
	const levels = new Map(result.levels.filter(level => level.step === matrix.step).map(level => [level.index, level]));
	const getRoundLevel = ({level_index}: MatrixRound) =>
		level_index === undefined ? undefined : levels.get(level_index);
	return matrix.core.map(summary => {
		const caseRounds = rounds.get(summary.case) ?? [];
		return {
			summary,
			rounds: caseRounds.map(round => {
				const level = getRoundLevel(round);
				return {...round, requests: level ? getLevelRequests(level) : []};
			}),
			isTruncated: caseRounds.some(round => getRoundLevel(round)?.status === 'truncated'),
		};
	});
}

const countOutcomes = ({rounds}: MeasuredMatrixCase) =>
	countFailures(
		rounds,
		round => round.failed,
		round => round.completed,
	);

const getCompleteRounds = ({rounds}: MeasuredMatrixCase) => rounds.filter(isRoundComplete);

const getMeanOutputTokens = (matrixCase: MeasuredMatrixCase) =>
	computeMean(getCompleteRounds(matrixCase).map(round => computeRatio(round.total_output_tokens, round.completed)));

function getIncomparableReason(pair: [MeasuredMatrixCase, MeasuredMatrixCase]): string | null {
	if (pair.some(matrixCase => matrixCase.isTruncated)) return 'the server truncated prompts';
	if (pair.some(matrixCase => matrixCase.summary.over_window)) return 'over the window';
	if (pair.some(matrixCase => getCompleteRounds(matrixCase).length === 0)) return 'no round finished in both runs';
	return isSameSize(getMeanOutputTokens(pair[0]), getMeanOutputTokens(pair[1]))
		? null
		: 'the responses differ in length';
}

/** With a rate and no concurrency cap, concurrency follows from Little's law: arrival rate times latency. */
const estimateConcurrency = ({concurrency, rate, p95_e2el_ms}: MatrixCase) =>
	concurrency ?? Math.ceil(((rate ?? 0) * (p95_e2el_ms.median ?? 0)) / 1000);

function buildCaseBatches([baseline, candidate]: [MeasuredMatrixCase, MeasuredMatrixCase]): BatchPair[] {
	const name = baseline.summary.case;
	const getCaseRequests = (matrixCase: MeasuredMatrixCase) =>
		getCompleteRounds(matrixCase).flatMap(round => round.requests);
	const batches = splitIntoBatches(
		name,
		getCaseRequests(baseline),
		getCaseRequests(candidate),
		estimateConcurrency(baseline.summary),
	);
	if (batches.length > 0) return batches;
	const getTailTimings = (matrixCase: MeasuredMatrixCase) =>
		getCompleteRounds(matrixCase).map(round => ({
			ttft_s: computeRatio(round.p95_ttft_ms, 1000),
			e2e_s: computeRatio(round.p95_e2el_ms, 1000),
		}));
	return splitIntoBatches(name, getTailTimings(baseline), getTailTimings(candidate), 1);
}

function compareSpeeds(configuration: string, cases: [MeasuredMatrixCase, MeasuredMatrixCase][]): ComparisonEntry[] {
	const allCases = {...createRowLocation('all cases', configuration), pooled: true};
	const speeds = metrics.flatMap(({metric, unit, getValue}) => {
		const getRoundValues = (matrixCase: MeasuredMatrixCase) =>
			getCompleteRounds(matrixCase).map(getValue).filter(isPositiveNumber);
		const casePairs = cases.map(([baseline, candidate], index) => ({
			baseline,
			at: index + 1,
			before: getRoundValues(baseline),
			after: getRoundValues(candidate),
		}));
		const measuredPairs = casePairs.filter(casePair => casePair.before.length > 0 && casePair.after.length > 0);
		const estimates = new Map(
			estimateFromRounds(measuredPairs).map((estimate, index) => [measuredPairs[index], estimate]),
		);
		const rows = casePairs.flatMap((casePair): ComparisonEntry[] => {
			const baseFields = {...createRowLocation(casePair.baseline.summary.case, configuration), metric, unit};
			const estimate = estimates.get(casePair);
			if (!estimate)
				return createSpeedEntries(baseFields, [
					{at: casePair.at, before: casePair.before[0], after: casePair.after[0]},
				]);
			const span_s = unit === 's' ? estimate.before : computeRatio(casePair.baseline.summary.p95_e2el_ms.median, 1000);
			// With one round per case there is no variance estimate, so only the pooled row is meaningful.
			return estimate.degreesOfFreedom > 1 || measuredPairs.length < 2
				? [{speed: {...baseFields, pairs: [], span_s, estimate}}]
				: [];
		});
		const samples = measuredPairs.map(casePair => ({
			at: casePair.at,
			before: estimates.get(casePair)?.before,
			after: estimates.get(casePair)?.after,
		}));
		return measuredPairs.length < minCasesToPool && rows.length === casePairs.length
			? rows
			: [...rows, ...createSpeedEntries({...allCases, metric, unit, axis: 'case'}, samples)];
	});
	return [...speeds, ...createTailEntries(allCases, cases.flatMap(buildCaseBatches))];
}

function compareCases(
	configuration: string,
	before: MeasuredMatrixCase[],
	after: MeasuredMatrixCase[],
): ComparisonEntry[] {
	const getCaseLocation = (matrixCase: MeasuredMatrixCase) => createRowLocation(matrixCase.summary.case, configuration);
	const byShape = matchByKey(before, after, matrixCase => JSON.stringify(getCaseShape(matrixCase)));
	const byName = matchByKey(byShape.onlyBefore, byShape.onlyAfter, matrixCase => matrixCase.summary.case);
	return [
		...compareSpeeds(
			configuration,
			byShape.matched.filter(pair => !getIncomparableReason(pair)),
		),
		...byShape.matched.flatMap(([baseline, candidate]) => {
			const reason = getIncomparableReason([baseline, candidate]);
			const compareFlag = (metric: string, isFlagged: (matrixCase: MeasuredMatrixCase) => boolean) =>
				isFlagged(baseline) === isFlagged(candidate)
					? []
					: createFailureEntries(
							getCaseLocation(baseline),
							metric,
							{failed: +isFlagged(baseline), total: 1},
							{failed: +isFlagged(candidate), total: 1},
						);
			const failureEntries = [
				...createFailureEntries(
					getCaseLocation(baseline),
					'failed requests',
					countOutcomes(baseline),
					countOutcomes(candidate),
				),
				...compareFlag('over the window', matrixCase => matrixCase.summary.over_window),
				...compareFlag('truncated', matrixCase => matrixCase.isTruncated),
			];
			if (baseline.summary.over_window && candidate.summary.over_window)
				return [
					...failureEntries,
					createUnmeasuredEntry(getCaseLocation(baseline), 'over the context length in both runs'),
				];
			return reason ? [...failureEntries, createUnmatchedEntry(getCaseLocation(baseline), reason)] : failureEntries;
		}),
		...byName.matched.map(([baseline, candidate]) =>
			createUnmatchedEntry(
				getCaseLocation(baseline),
				`the workloads differ: ${describeWorkloadChanges(diffSettings(getCaseShape(baseline), getCaseShape(candidate)))}`,
			),
		),
		...createUnmatchedEntries(byName, getCaseLocation),
	];
}

export function compareMatrices(before: MatrixResult, after: MatrixResult): ComparisonEntry[] {
	const getConfiguration = (matrix: Matrix) => getConfigurationName(matrix, before.matrices, after.matrices);
	const matrices = matchSections(before.matrices, after.matrices, matrix =>
		matrix.core.map(matrixCase => matrixCase.case),
	);
	return [
		...matrices.matched.flatMap(([baseline, candidate]) =>
			compareCases(getConfiguration(baseline), collectCases(baseline, before), collectCases(candidate, after)),
		),
		...createUnmatchedEntries(matrices, matrix => createRowLocation('matrix', getConfiguration(matrix))),
	];
}
