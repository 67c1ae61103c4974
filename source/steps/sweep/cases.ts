import {computeGeometricMean} from '../../base/means.ts';
import {computeMedian, computeRatio, computeSum, filterNonNull} from '../../base/statistics.ts';
import type {Sweep, SweepCase} from './schema.ts';

type CaseSettings = Pick<SweepCase, 'n_prompts' | 'n_samples' | 'prompt_logprobs' | 'prompt_reuse'>;

/** The fields of a `case` or `request` row that the summary reads. */
type SweepRecord = CaseSettings & {
	kind: string;
	case_idx: number;
	repeat: number;
	ok?: boolean;
	batch_wall_s?: number | null;
	client_total_s?: number | null;
	output_tokens?: number | null;
};

/** The key is equal for cases that send the same load, regardless of their index in the sweep. */
export const getSweepCaseKey = (shape: CaseSettings): string =>
	[shape.n_prompts, shape.n_samples, shape.prompt_logprobs, shape.prompt_reuse].join();

/**
 * A batch with a failed request, or an interrupted one, carried less load, so its wall time would be too optimistic.
 */
const isBatchComplete = (batch: SweepRecord[]) => batch.every(row => row.ok && batch.length >= row.n_prompts);

/** Returns the requests of each complete, timed batch, with its case key. */
export function getTimedBatches(records: Sweep['records']): {key: string; requests: SweepRecord[]}[] {
	const rows = records.filter(row => row.kind === 'request' && row.batch_wall_s) as SweepRecord[];
	return [...Map.groupBy(rows, getSweepCaseKey)].flatMap(([key, caseRows]) =>
		[...Map.groupBy(caseRows, row => row.repeat).values()].filter(isBatchComplete).map(requests => ({key, requests})),
	);
}

function summarizeCase(rows: SweepRecord[]): SweepCase {
	const {case_idx, n_prompts, n_samples, prompt_logprobs, prompt_reuse} = rows[0] as SweepRecord;
	const requests = rows.filter(row => row.kind === 'request');
	const batches = [...Map.groupBy(requests, row => row.repeat).values()];
	const completeBatches = batches
		.filter(isBatchComplete)
		.map(batch => ({wall_s: batch[0]?.batch_wall_s, outputTokens: computeSum(batch.map(row => row.output_tokens))}));
	return {
		case_idx,
		n_prompts,
		n_samples,
		prompt_logprobs,
		prompt_reuse,
		repeats: batches.length,
		requests_ok: requests.filter(row => row.ok).length,
		requests_failed: requests.filter(row => !row.ok).length,
		batch_wall_s: computeMedian(completeBatches.map(batch => batch.wall_s)),
		output_tokens: computeMedian(completeBatches.map(batch => batch.outputTokens)),
		output_tok_s: computeMedian(completeBatches.map(batch => computeRatio(batch.outputTokens, batch.wall_s))),
	};
}

/** Geometric mean of each case's wall time divided by that of the case that differs from it only by `change`. */
function computeTimeRatio(cases: SweepCase[], change: Partial<CaseSettings>): number | null {
	const wallTimeByKey = new Map(cases.map(sweepCase => [getSweepCaseKey(sweepCase), sweepCase.batch_wall_s]));
	const ratios = cases.map(sweepCase => {
		const baselineKey = getSweepCaseKey({...sweepCase, ...change});
		return baselineKey === getSweepCaseKey(sweepCase)
			? null
			: computeRatio(sweepCase.batch_wall_s, wallTimeByKey.get(baselineKey));
	});
	return filterNonNull(ratios).length === 0 ? null : computeGeometricMean(filterNonNull(ratios));
}

/** `records` are rows of kind meta, case and request. A case appears as soon as it has a row. */
export function summarizeSweep(records: Sweep['records']): Pick<Sweep, 'cases' | 'logprobs_cost' | 'reuse_gain'> {
	const rows = records.filter(row => row.kind === 'case' || row.kind === 'request') as SweepRecord[];
	const cases = [...Map.groupBy(rows, getSweepCaseKey).values()].map(summarizeCase);
	return {
		cases,
		logprobs_cost: computeTimeRatio(cases, {prompt_logprobs: 0}),
		reuse_gain: computeTimeRatio(cases, {prompt_reuse: 'same_prompt'}),
	};
}
