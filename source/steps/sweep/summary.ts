import type {StepView} from '../../schema/run-log.ts';
import {summarizeSweep} from './cases.ts';
import type {SweepFields, SweepRecords} from './schema.ts';

/** Fields of the meta row that describe a training client. Consumers of the format expect them to be present. */
const emptyTrainingFields = {
	create_training_client_s: null,
	save_weights_and_get_sampling_client_s: null,
	sampling_session_id: null,
	rank: null,
	git_sha: null,
	filler_id: null,
	tokenizer_vocab_size: null,
};

export function summarizeSweepStep({params, levels, server, provenance}: StepView<SweepRecords>): Partial<SweepFields> {
	if (levels.length === 0) return {};
	const {api, prompt_len, gen_max_tokens} = params;
	const {label, model, generated} = provenance;
	const toTimestamp = (seconds: number | null) => new Date(Date.parse(generated) + (seconds ?? 0) * 1000).toJSON();
	const records = [
		{
			kind: 'meta',
			base_url: server.url,
			label,
			model,
			...params,
			...emptyTrainingFields,
			unique_batches: true,
			ts: generated,
		},
		...levels.flatMap(({params: batch, summary, rows}) => {
			if (!batch) return [];
			const topk_prompt_logprobs = api === 'tinker' && batch.prompt_logprobs === 1 ? 0 : batch.prompt_logprobs;
			// A server that ignores a setting does less work, so the wall time is not valid for the case.
			const isComplete = rows.length === batch.n_prompts && !rows.some(row => row.ignored);
			const batch_wall_s = isComplete ? summary.wall_s : null;
			return [
				{kind: 'case', ...batch, topk_prompt_logprobs, poll_s: null, ts: toTimestamp(summary.started_s)},
				...rows
					.toSorted((a, b) => a.req_idx - b.req_idx)
					.map(row => ({kind: 'request', ...batch, prompt_len, gen_max_tokens, batch_wall_s, ...row})),
			];
		}),
	];
	return {sweeps: [{...provenance, api, prompt_len, gen_max_tokens, ...summarizeSweep(records), records}]};
}
