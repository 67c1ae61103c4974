import {optionalNumber} from '../../schema/fields.ts';
import {applyDefaultsAndValidate, parseObjectArray, type UnvalidatedObject} from '../../schema/validate.ts';
import {kvRowSchema} from './schema.ts';
import {computeTransferGbPerS, summarizeTransfers} from './size-summaries.ts';

/**
 * Converts a file with top-level `raw` and `summary`. In a row without `proof`, `ok` only means that the follow-up was
 * cached, which is also true if the decode instance computed the prompt itself. A row therefore counts as failed after
 * an error, or after a miss on a server that reports cached tokens, and otherwise as unknown.
 */
export function convertKvTransferFile(file: UnvalidatedObject): UnvalidatedObject {
	const bytesPerToken = applyDefaultsAndValidate(optionalNumber, file.kv_bytes_per_token, 'kv_bytes_per_token');
	const rows = parseObjectArray(file.raw, 'raw').map((row, index) =>
		applyDefaultsAndValidate(kvRowSchema, row, `raw[${index}]`),
	);
	const reportsCachedTokens = rows.some(row => row.cached_followup);
	const raw = rows.map(row => {
		if (row.proof !== null) return row;
		const hasFailed = row.ok === false && (reportsCachedTokens || row.error !== null || row.t_transfer_s === null);
		if (hasFailed) return row;
		return {
			...row,
			ok: null,
			ok_as_recorded: row.ok,
			proof: reportsCachedTokens ? 'only the follow-up was seen to be cached' : 'the server reports no cached tokens',
			gb_per_s: computeTransferGbPerS(row.input_tokens, bytesPerToken, row.t_transfer_s),
		};
	});
	const recordedSummaries = new Map(parseObjectArray(file.summary, 'summary').map(row => [row.input_tokens, row]));
	const summary = summarizeTransfers(raw, bytesPerToken).map(row => ({
		...row,
		...recordedSummaries.get(row.input_tokens),
		n_ok: row.n_ok,
	}));
	const startTime = new Date((rows[0]?.t_step1_client_unix ?? Number.NaN) * 1000).toJSON();
	return {
		generated: startTime,
		label: file.config_label,
		scenario: {name: 'kv-transfer', steps: [{kind: 'kv-transfer'}]},
		server: {model: file.model},
		kv_transfers: [{step: 0, label: file.config_label, generated: startTime, ...file, raw, summary}],
	};
}
