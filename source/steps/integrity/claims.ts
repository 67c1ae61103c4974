import {formatPlural, formatTokens} from '../../base/format.ts';
import {formatList} from '../../base/format-list.ts';
import {type Claim, createClaim} from '../../schema/claims.ts';
import {formatSentence} from '../../schema/rule.ts';
import {describeTextDefect} from '../../schema/text-defects.ts';
import type {Condition} from './conditions.ts';
import type {ConditionResult, IntegrityResult} from './schema.ts';

const defectDescriptions: Record<string, string> = {
	leak: 'values from another request',
	truncated: 'a truncated prompt',
	request_failed: 'an error',
};
export const describeDefects = (defects: string[]): string =>
	formatList(defects.map(defect => defectDescriptions[defect] ?? describeTextDefect(defect)));

const limitDescriptions = {context_length: 'the context length', time: "the server's speed"};

const weakModelNote = "This may be the model's own limit. ";
const fixByCondition: Record<Condition, string> = {
	control: 'Check the chat template, the tokenizer and the quantization of the weights.',
	depth: "Check the RoPE settings, the KV cache's data type, the context length and any proxy's body limit.",
	cached: 'Disable prefix caching or KV cache offloading to confirm it, then try another engine release.',
	batch: 'Disable speculative decoding and CUDA graphs, or limit the server to one sequence, to isolate it.',
};

export function describeCondition({condition, context_tokens}: ConditionResult): string {
	return {
		control: 'for a short prompt',
		depth: `at a depth of ${formatTokens(context_tokens)} tokens`,
		cached: 'after a cache hit',
		batch: 'in a batch',
	}[condition];
}

/** Returns a clause that says how deep the test went, if that is less than requested. */
export const describeDepthLimit = ({limited_by, context_tokens}: ConditionResult): string | null =>
	limited_by && `${limitDescriptions[limited_by]} limited the depth to ${formatTokens(context_tokens)} tokens`;

function describeFailure(row: ConditionResult, siblingRows: ConditionResult[]): string {
	const isCached = row.condition === 'cached';
	const reference = siblingRows.find(({condition}) => condition === (isCached ? 'depth' : 'control'));
	const referenceName = {control: '', depth: 'with a short prompt', cached: 'cold', batch: 'alone'}[row.condition];
	const formatContrast = (formatCounts: (result: ConditionResult) => string) =>
		reference && reference !== row ? `; ${formatCounts(reference)} ${referenceName}` : '';
	const location = describeCondition(row);
	if (row.defects.includes('request_failed')) return `requests fail ${location}: ${row.reason}`;
	if (row.defects.includes('truncated')) return `prompts are truncated ${location}: ${row.reason}`;
	if (row.defects.length > 0) {
		const formatCounts = (result: ConditionResult) => `${result.defective_requests} of ${result.requests}`;
		return `responses are corrupt ${location} (${describeDefects(row.defects)} in ${formatCounts(row)}${formatContrast(formatCounts)})`;
	}
	const formatCounts = (result: ConditionResult) => `${result.correct} of ${result.total}`;
	const problem = row.status === 'warning' ? 'the model misses values' : 'answers are wrong';
	return `${problem} ${location} (${formatCounts(row)} values correct${formatContrast(formatCounts)})`;
}

function describeOutcome(row: ConditionResult, siblingRows: ConditionResult[]): string {
	if (row.status === 'fail' || row.status === 'warning') return describeFailure(row, siblingRows);
	if (row.status === 'pass')
		return `${row.correct} of ${formatPlural(row.total, 'planted value')} came back ${describeCondition(row)}`;
	// The conditions that are unknown for the same reason share one sentence.
	const sameReasonRows = siblingRows.filter(({status, reason}) => status === 'unknown' && reason === row.reason);
	return `integrity is unknown for ${formatList(sameReasonRows.map(({condition}) => condition))}: ${row.reason}`;
}

export function buildConditionClaim(row: ConditionResult, {integrity}: IntegrityResult): Claim {
	const siblingRows = integrity.filter(({step}) => step === row.step);
	const counts =
		row.defects.length > 0
			? {observed: row.defective_requests, total: row.requests}
			: {observed: row.total - row.correct, total: row.total};
	return createClaim('integrity', row.status, formatSentence(describeOutcome(row, siblingRows)), {
		...counts,
		subject: row.condition,
		fix:
			row.status === 'unknown'
				? null
				: `${row.status === 'warning' ? weakModelNote : ''}${fixByCondition[row.condition]}`,
	});
}

export const buildIntegrityClaims = (result: IntegrityResult): Claim[] =>
	result.integrity.map(row => buildConditionClaim(row, result));
