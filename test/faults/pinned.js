import {createCombination} from './combination.js';

const defaults = {scope: 'all', time: 'always', api: 'chat', hasRequirement: false, hasBaseline: false};

/** Fixes every choice that `createCombination` makes from a table, so that a new table entry does not change it. */
function pinCombination(seed, command, faultText, overrides = {}) {
	const [fault, variant = fault] = faultText.split(':');
	const hasBaseline = ['compare', 'history'].includes(command);
	const triggerParameters = {period: 3, onsetIndex: 6, windowRequests: 3};
	return {
		...createCombination(seed),
		...defaults,
		...triggerParameters,
		command,
		fault,
		variant,
		hasBaseline,
		...overrides,
	};
}

/** For each claim id, a combination that the oracle rejects if the claims with that id are removed. */
export const combinationsByClaimId = {
	finished: pinCombination(1, 'run', 'hang:mid_stream'),
	requests: pinCombination(1, 'watch', 'reject:http_500', {scope: 'every_nth'}),
	prompts: pinCombination(1, 'tap', 'truncate:prompt', {time: 'from_onset'}),
	outputs: pinCombination(1, 'run', 'truncate:output'),
	text: pinCombination(1, 'run', 'corrupt_text:repeated_token'),
	usage: pinCombination(1, 'run', 'misreport_usage:zero_output'),
	latency: pinCombination(1, 'run', 'slow_down:factor_4', {
		scope: 'after_cache_hit',
		time: 'from_onset',
		onsetIndex: 8,
	}),
	cache: pinCombination(2, 'run', 'drop_cache:miss'),
	server: pinCombination(1, 'run', 'substitute_model:fallback', {time: 'from_onset'}),
	measurement: pinCombination(1, 'compare', 'misreport_usage:zero_output', {scope: 'every_nth'}),
	tool_calls: pinCombination(1, 'tap', 'corrupt_tool_call:rename'),
	client: pinCombination(1, 'check', 'drop_part:system'),
	integrity: pinCombination(1, 'run', 'truncate:prompt', {step: 'integrity'}),
	recall: pinCombination(1, 'run', 'truncate:prompt', {step: 'needle'}),
	performance: pinCombination(1, 'run', 'reject:http_500'),
	capacity: pinCombination(1, 'team', 'truncate:output', {hasRequirement: true}),
	slo: pinCombination(1, 'team', 'slow_down:factor_4', {hasRequirement: true}),
	requirement: pinCombination(1, 'watch', 'slow_down:factor_4', {hasRequirement: true}),
	baseline: pinCombination(2, 'check', 'slow_down:factor_4', {hasBaseline: true}),
	outcome: pinCombination(1, 'history', 'corrupt_text:repeated_token'),
	speed: pinCombination(1, 'compare', 'slow_down:factor_4'),
	distribution: pinCombination(1, 'compare', 'substitute_model:fallback', {step: 'integrity'}),
};

export const healthyCombinations = ['check', 'run', 'team', 'tap', 'watch', 'compare', 'history'].map(command =>
	pinCombination(1, command, 'none'),
);

/** Each has harm with little evidence: a model name, a streamed tool call, one replica's turns, and calibration prompts. */
export const sparseHarmCombinations = [
	pinCombination(4230, 'compare', 'substitute_model:fallback'),
	pinCombination(2231, 'run', 'corrupt_tool_call:drop', {scope: 'every_nth', period: 5}),
	pinCombination(2203, 'check', 'drop_cache:miss', {
		scope: 'one_replica',
		time: 'from_onset',
		api: 'responses',
		period: 8,
		onsetIndex: 20,
	}),
	pinCombination(2197, 'team', 'drop_part:system', {
		scope: 'every_nth',
		time: 'window',
		period: 8,
		onsetIndex: 26,
		windowRequests: 14,
		hasRequirement: true,
	}),
];
