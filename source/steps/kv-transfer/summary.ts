import type {StepView} from '../../schema/run-log.ts';
import type {KvTransferFields, KvTransferRecords} from './schema.ts';
import {computeTransferGbPerS, summarizeTransfers} from './size-summaries.ts';

export function summarizeKvTransferStep({
	params,
	levels,
	provenance,
}: StepView<KvTransferRecords>): Partial<KvTransferFields> {
	if (!params || levels.length === 0) return {};
	const bytesPerToken = params.kv_bytes_per_token;
	const raw = levels
		.flatMap(level => level.rows)
		.map(row => ({
			...row,
			gb_per_s: row.ok === false ? null : computeTransferGbPerS(row.input_tokens, bytesPerToken, row.t_transfer_s),
		}));
	const summary = summarizeTransfers(raw, bytesPerToken);
	return {kv_transfers: [{...provenance, ...params, config_label: provenance.label, raw, summary}]};
}
