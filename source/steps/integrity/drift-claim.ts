import {formatNumber} from '../../base/format.ts';
import {type Claim, createClaim} from '../../schema/claims.ts';
import type {Drift} from '../../schema/drift.ts';

/** Smaller values are below the resolution of the stored logprobs. */
const minDisplayedKl = 0.0001;

export const formatKl = (kl: number): string => (kl < minDisplayedKl ? '0' : formatNumber(kl));

function formatEstimate({kl, interval, noise_kl}: Drift): string | null {
	if (kl === null || interval === null) return null;
	const intervalText = kl < minDisplayedKl ? '' : ` (${interval.map(formatKl).join(' to ')})`;
	return `KL ${formatKl(kl)}${intervalText}${noise_kl === null ? '' : `, noise ${formatKl(noise_kl)}`}`;
}

const promptChangeTexts = {tokenizer: 'the tokenizer differs', template: 'the chat template differs'};

/** Formats the evidence for a drift's status, such as `KL 0.12 (0.09 to 0.16), noise 0.0011`. */
export const formatDriftEvidence = (drift: Drift): string =>
	[drift.reason, formatEstimate(drift), drift.prompt_change && promptChangeTexts[drift.prompt_change]]
		.filter(Boolean)
		.join('; ');

const fixesByPromptChange = {
	tokenizer: 'If you did not swap the model, check which model and tokenizer the server loads.',
	template: 'If you did not intend that, check the chat template and its default system prompt.',
};
const defaultFix = 'If you did not intend that, check the weights, the KV cache type and the RoPE settings.';

const outcomesByStatus = {
	same: {status: 'pass', statement: 'The output distribution is the same'},
	changed: {status: 'warning', statement: 'The output distribution changed'},
	unknown: {status: 'unknown', statement: 'Drift is unknown'},
} as const;

/** The claim's one observation is the comparison of two fingerprints. */
export function createDistributionClaim(drift: Drift, subject: string | null = null): Claim {
	const {status, statement} = outcomesByStatus[drift.status];
	const isChanged = drift.status === 'changed';
	const fix = drift.prompt_change ? fixesByPromptChange[drift.prompt_change] : defaultFix;
	return createClaim('distribution', status, `${statement}: ${formatDriftEvidence(drift)}.`, {
		observed: Number(isChanged),
		total: Number(drift.status !== 'unknown'),
		subject,
		fix: isChanged ? fix : null,
	});
}
