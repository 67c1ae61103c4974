import {formatCount, formatPercent, formatPlural, formatTokens} from '../../base/format.ts';
import {computeMax, computeMin} from '../../base/statistics.ts';
import type {FindingRule} from '../../schema/rule.ts';
import type {Needle, NeedleResult} from './schema.ts';

const listContextsByStatus = (needles: Needle[], status: Needle['status']) =>
	needles.filter(needle => needle.status === status).map(needle => needle.target_context);

/** Returns the shortest context that failed, and the longest context below it that passed. */
export function computeRetrievalLimit(needles: Needle[]): {
	minFailedContext: number | null;
	maxPassedContext: number | null;
} {
	const minFailedContext = computeMin(listContextsByStatus(needles, 'FAIL'));
	const maxPassedContext = computeMax(
		listContextsByStatus(needles, 'PASS').filter(context => minFailedContext === null || context < minFailedContext),
	);
	return {minFailedContext, maxPassedContext};
}

const detectMissedNeedle: FindingRule<NeedleResult> = ({result, advice}) => {
	const failedNeedles = result.long_context.filter(needle => needle.status === 'FAIL');
	const {minFailedContext, maxPassedContext} = computeRetrievalLimit(result.long_context);
	const firstFailure = failedNeedles.find(needle => needle.target_context === minFailedContext);
	if (!firstFailure) return null;
	const codeNoun = firstFailure.missed_depths.length === 1 ? 'code' : 'codes';
	return {
		code: 'needle_missed',
		severity: 'error',
		message: `In a context of ${formatTokens(minFailedContext)} tokens the model missed the ${codeNoun} at ${firstFailure.missed_depths.map(formatPercent).join(', ')}${failedNeedles.length > 1 ? `; ${formatPlural(failedNeedles.length - 1, 'other test')} failed too` : ''}.`,
		advice:
			maxPassedContext !== null
				? `Keep contexts within ${formatTokens(maxPassedContext)} tokens, or check the model's RoPE scaling and the KV cache's data type.`
				: `Try shorter contexts with --set, to see whether the model can do it at all. ${advice.template}`,
	};
};

/** Excludes truncated prompts, which have a separate finding. */
const detectNeedleOutOfTokens: FindingRule<NeedleResult> = ({result}) => {
	const wasTruncated = ({step, prompt_tokens}: Needle) =>
		result.requests.some(
			request => request.truncated && request.step === step && request.prompt_tokens === prompt_tokens,
		);
	const cutOffNeedles = result.long_context.filter(needle => needle.status === 'INCONCLUSIVE' && !wasTruncated(needle));
	if (!cutOffNeedles[0]) return null;
	return {
		code: 'needle_inconclusive',
		severity: 'warning',
		message: `In ${formatPlural(cutOffNeedles.length, 'needle test')} the response ran out of tokens (${formatCount(cutOffNeedles[0].completion_tokens)}) before it was complete.`,
		advice: 'Raise reserve_tokens with --set, or turn reasoning off with --extra-body.',
	};
};

export const needleRules = [detectMissedNeedle, detectNeedleOutOfTokens];
