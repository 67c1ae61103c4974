import {computeMedian} from '../../base/statistics.ts';
import {type BatchPair, compareEndToEndLatency} from '../shared/comparison/batches.ts';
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
	matchByKey,
	matchSections,
} from '../shared/comparison/entries.ts';
import {createTailEntries} from '../shared/comparison/tail-latency.ts';
import type {ComparisonEntry, RowLocation} from '../shared/comparison/types.ts';
import {describeWorkloadChanges} from '../shared/comparison/workload-labels.ts';
import {getSweepCaseKey, getTimedBatches} from './cases.ts';
import type {Sweep, SweepCase, SweepResult} from './schema.ts';

const getSweepWorkload = ({api, prompt_len, gen_max_tokens}: Sweep) => ({api, prompt_len, gen_max_tokens});

/** Logprobs and prompt reuse exercise different server code paths, so a change may affect only one group. */
const getGroupName = (sweepCase: SweepCase) =>
	`${sweepCase.prompt_reuse === 'same_prompt' ? 'same' : 'unique'}${sweepCase.prompt_logprobs ? '+logprobs' : ' prompts'}`;

const countOutcomes = (cases: SweepCase[]) =>
	countFailures(
		cases,
		sweepCase => sweepCase.requests_failed,
		sweepCase => sweepCase.requests_ok,
	);

const formatCaseName = (sweepCase: SweepCase) =>
	`${sweepCase.n_prompts}×${sweepCase.n_samples} ${getGroupName(sweepCase)}`;

/** Compares batches individually, because a case's median hides a single slow batch. */
function matchBatches(before: Sweep, after: Sweep): BatchPair[] {
	const names = new Map(before.cases.map(sweepCase => [getSweepCaseKey(sweepCase), formatCaseName(sweepCase)]));
	const getBatchTimings = ({records}: Sweep) =>
		getTimedBatches(records).map(({key, requests}) => ({
			key,
			timings: requests.map(row => ({e2e_s: row.client_total_s, output_tokens: row.output_tokens})),
		}));
	const {matched} = matchByKey(getBatchTimings(before), getBatchTimings(after), batch => batch.key);
	return matched.map(([baseline, candidate]) => ({
		name: names.get(baseline.key) ?? '',
		before: baseline.timings,
		after: candidate.timings,
	}));
}

function reportUntimedCase(location: RowLocation, baseline: SweepCase, candidate: SweepCase): ComparisonEntry[] {
	if (baseline.output_tok_s !== null && candidate.output_tok_s !== null) return [];
	if (baseline.output_tok_s === candidate.output_tok_s)
		return [createUnmeasuredEntry(location, 'no batch was complete in either run')];
	return [
		createUnmatchedEntry(location, `no batch was complete ${baseline.output_tok_s === null ? 'before' : 'after'}`),
	];
}

/** A smaller group would always be inconclusive. */
const minCasesPerGroup = 4;

function compareCases(configuration: string, before: Sweep, after: Sweep): ComparisonEntry[] {
	const location = createRowLocation('sweep', configuration);
	const changes = diffSettings(getSweepWorkload(before), getSweepWorkload(after));
	if (changes.length > 0)
		return [createUnmatchedEntry(location, `the workloads differ: ${describeWorkloadChanges(changes)}`)];
	const cases = matchByKey(before.cases, after.cases, getSweepCaseKey);
	const getCaseLocation = (sweepCase: SweepCase) => createRowLocation(formatCaseName(sweepCase), configuration);
	function compareThroughput(level: string, pairs: [SweepCase, SweepCase][], axis: string | null): ComparisonEntry[] {
		const span_s = computeMedian(pairs.map(([baseline]) => baseline.batch_wall_s));
		return createSpeedEntries(
			{...createRowLocation(level, configuration), metric: 'throughput', unit: 'tok/s', axis, span_s, pooled: true},
			pairs.map(([baseline, candidate]) => ({
				at: baseline.case_idx,
				before: baseline.output_tok_s,
				after: candidate.output_tok_s,
			})),
		);
	}
	const groups = [...Map.groupBy(cases.matched, ([baseline]) => getGroupName(baseline))];
	const largeGroups = groups.length > 1 ? groups.filter(([, pairs]) => pairs.length >= minCasesPerGroup) : [];
	const batches = matchBatches(before, after);
	return [
		...largeGroups.flatMap(([name, pairs]) => compareThroughput(name, pairs, null)),
		...compareThroughput(location.level, cases.matched, 'case'),
		...compareEndToEndLatency({...location, metric: 'whole request', pooled: true}, batches),
		...createTailEntries({...location, pooled: true}, batches),
		...createFailureEntries(
			location,
			'failed requests',
			countOutcomes(cases.matched.map(([baseline]) => baseline)),
			countOutcomes(cases.matched.map(([, candidate]) => candidate)),
		),
		...cases.matched.flatMap(([baseline, candidate]) =>
			reportUntimedCase(getCaseLocation(baseline), baseline, candidate),
		),
		...createUnmatchedEntries(cases, getCaseLocation),
	];
}

export function compareSweeps(before: SweepResult, after: SweepResult): ComparisonEntry[] {
	const getConfiguration = (sweep: Sweep) => getConfigurationName(sweep, before.sweeps, after.sweeps);
	const sweeps = matchSections(before.sweeps, after.sweeps, getSweepWorkload);
	return [
		...sweeps.matched.flatMap(([baseline, candidate]) => compareCases(getConfiguration(baseline), baseline, candidate)),
		...createUnmatchedEntries(sweeps, sweep => createRowLocation('sweep', getConfiguration(sweep))),
	];
}
