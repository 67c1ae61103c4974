import {optionalNumber} from '../../schema/fields.ts';
import {applyDefaultsAndValidate, type UnvalidatedObject} from '../../schema/validate.ts';
import {summarizeSweep} from './cases.ts';
import {sweepCaseSchema} from './schema.ts';

const rowSchema = sweepCaseSchema
	.pick({case_idx: true, n_prompts: true, n_samples: true, prompt_logprobs: true, prompt_reuse: true})
	.extend({batch_wall_s: optionalNumber.optional(), output_tokens: optionalNumber.optional()});

/**
 * Converts JSON Lines of kind meta, case and request. Each meta line begins a sweep, since runs may be appended to one
 * file.
 */
export function convertSweepLines(rows: UnvalidatedObject[], isTruncated: boolean): UnvalidatedObject {
	const runs: UnvalidatedObject[][] = [];
	for (const [index, row] of rows.entries()) {
		if (row.kind === 'meta') runs.push([]);
		if (row.kind === 'case' || row.kind === 'request') applyDefaultsAndValidate(rowSchema, row, `rows[${index}]`);
		runs.at(-1)?.push(row);
	}
	const sweeps = runs.map((records, step) => {
		const [meta = {}] = records;
		return {
			step,
			label: meta.label,
			model: meta.model,
			generated: meta.ts,
			api: meta.api ?? (meta.sampling_session_id ? 'tinker' : 'openai'),
			prompt_len: meta.prompt_len,
			gen_max_tokens: meta.gen_max_tokens,
			...summarizeSweep(records),
			records,
		};
	});
	return {
		generated: sweeps[0]?.generated,
		label: sweeps[0]?.label,
		...(isTruncated ? {status: 'interrupted', status_reason: 'The last line of the file is truncated.'} : {}),
		scenario: {name: 'sweep', steps: sweeps.map(() => ({kind: 'sweep'}))},
		server: {model: sweeps[0]?.model, url: rows[0]?.base_url},
		sweeps,
	};
}
