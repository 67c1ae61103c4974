/** Findings about what responses contain, and where the model runs. They apply to a tap as well as to a run. */

import {formatCount, formatPercent, formatPlural} from '../../base/format.ts';
import {formatList, formatTruncatedList} from '../../base/format-list.ts';
import type {BaseResult} from '../../schema/base-result.ts';
import {addResponseToTally, createEmptyTally} from '../../schema/response-tally.ts';
import type {FindingRule} from '../../schema/rule.ts';
import type {ResponseTally} from '../../schema/tap.ts';
import {describeTextDefect, isDegenerate, isTextDefect} from '../../schema/text-defects.ts';
import type {Result} from '../schema.ts';

/** Fractions of all responses. Up to `notice`, a detection is within the detector's false alarm rate. */
const defectRates = {notice: 0.001, error: 0.01};

export function tallyResponses({tap, requests, server}: BaseResult): ResponseTally {
	if (tap) return tap.responses ?? createEmptyTally();
	const tally = createEmptyTally();
	for (const request of requests) addResponseToTally(tally, request, server.model);
	return tally;
}

export function getDefectSeverity({inspected, degenerate, corrupt}: ResponseTally, {tap}: BaseResult) {
	// A tap sees arbitrary content, so one response is not enough for an error there.
	if (corrupt >= inspected * defectRates.error && corrupt > (tap ? 1 : 0)) return 'error';
	return degenerate > inspected * defectRates.notice ? 'warning' : 'info';
}

function describeDegenerateText(tally: ResponseTally): string {
	const descriptions = Object.entries(tally.defects)
		.filter(([defect]) => isDegenerate(defect))
		.sort(([, a], [, b]) => b - a)
		.map(([defect]) => describeTextDefect(defect));
	return `Degenerate text in ${formatCount(tally.degenerate)} of ${formatPlural(tally.inspected, 'response')}: ${formatList(descriptions)}.`;
}

/** The integrity step's own finding replaces this one if it names the condition. */
const detectDegenerateText: FindingRule<Result> = ({result, advice}) => {
	const tally = tallyResponses(result);
	if (tally.degenerate === 0) return null;
	if (result.integrity.some(({status, defects}) => status === 'fail' && defects.some(isTextDefect))) return null;
	const integrityHint = result.integrity.length > 0 ? '' : ' `turnscope run integrity` finds the condition.';
	return {
		code: 'degenerate_text',
		severity: getDefectSeverity(tally, result),
		message: describeDegenerateText(tally),
		advice: advice.template + integrityHint,
	};
};

const detectReasoningMarkup: FindingRule = ({result, advice}) => {
	const {defects, inspected} = tallyResponses(result);
	if (!defects.reasoning_markup) return null;
	return {
		code: 'reasoning_in_content',
		severity: defects.reasoning_markup > inspected * defectRates.notice ? 'warning' : 'info',
		message: `No reasoning parser removed the reasoning markup from ${formatCount(defects.reasoning_markup)} of ${formatPlural(inspected, 'response')}. Clients show it as the answer and send it back.`,
		advice: advice.reasoningParser ?? "Enable the server's reasoning parser for this model.",
	};
};

/** A constant name that differs from the requested one may be an alias, so only a varying name is reported. */
const detectVaryingModel: FindingRule = ({result}) => {
	const group = (result.audit ?? tallyResponses(result)).models.find(({reported}) => reported.length > 1);
	// A replaced server has its own finding.
	if (!group || typeof result.tap?.server_replaced_s === 'number') return null;
	const names = group.reported.map(({name, responses}) => `${name} (${formatCount(responses)})`);
	return {
		code: 'model_varies',
		severity: 'warning',
		message: `Requests for ${group.requested} were answered by different models: ${formatTruncatedList(names)}.`,
		advice: "Check the gateway's fallback models, and that every replica serves the same model.",
	};
};

/** A server without any weights on a GPU may have no GPU, so that is only information. */
const detectWeightsOnCpu: FindingRule = ({result: {server}}) => {
	if (!server.cpu_share) return null;
	const isPartial = server.cpu_share < 1;
	return {
		code: 'weights_on_cpu',
		severity: isPartial ? 'warning' : 'info',
		message: `${isPartial ? formatPercent(server.cpu_share) : 'All'} of the model is on the CPU, which slows every token.`,
		advice: isPartial
			? 'Free GPU memory, or use a smaller quantization or a shorter context length.'
			: "If this machine has a GPU, check the server's log for why it is unused.",
	};
};

export const responseRules = [detectDegenerateText, detectReasoningMarkup, detectVaryingModel, detectWeightsOnCpu];
