import {formatCount, formatPlural} from '../../base/format.ts';
import {toUniqueList} from '../fields.ts';
import {describeIfIneffective, type IneffectiveKeys} from '../settings.ts';
import type {TraceRequest} from '../trace.ts';
import type {LoopStep} from './settings.ts';

function findIneffectiveTimingKeys(
	step: LoopStep,
	trace: TraceRequest[] | undefined,
	isSearchOnly: boolean,
): IneffectiveKeys {
	const isOpenLoop = trace?.[0]?.at_s !== undefined;
	const pacingReason =
		describeIfIneffective(
			!trace,
			'it is for the pauses of a trace, and this loop has no trace. Set a pause with think_s.',
		) ||
		describeIfIneffective(
			isSearchOnly,
			'the search for the capacity replays no pauses. Use agents: auto without search_only.',
		);
	const hasNoPauses = !isOpenLoop && !trace?.some(({pause_s}) => pause_s);
	const noPausesReason = 'these recorded requests have no pauses. Add one with think_s.';
	return {
		// The `import` command writes both keys into every scenario with these default values.
		speed: pacingReason || describeIfIneffective(hasNoPauses && step.speed !== 1, noPausesReason),
		max_pause_s: pacingReason || describeIfIneffective(hasNoPauses && step.max_pause_s !== 30, noPausesReason),
		think_s:
			step.think_s > 0 &&
			!isSearchOnly &&
			(describeIfIneffective(isOpenLoop, 'this trace sends each request at its at_s. Slow it down with speed.') ||
				describeIfIneffective(
					(trace?.length ?? step.turns) === 1,
					'it is the pause between turns, and there is one turn.',
				)),
		trace:
			isOpenLoop &&
			trace.some(({pause_s, after}) => pause_s || after) &&
			'has pause_s or after beside at_s, where they have no effect: each request is sent at its at_s.',
	};
}

export function findIneffectiveLoopKeys(step: LoopStep): IneffectiveKeys {
	const trace = step.trace?.slice(0, step.turns);
	const isSearch = step.agents === 'auto';
	const isSearchOnly = isSearch && step.search_only;
	const hasOneTurn = (trace?.length ?? step.turns) === 1;
	const modes = toUniqueList(step.mode);
	const recordedSizesReason = describeIfIneffective(trace, 'the recorded sizes are used.');
	const noSearchReason = describeIfIneffective(
		!isSearch,
		'it belongs to the search for the capacity, which needs agents: auto.',
	);
	return {
		...findIneffectiveTimingKeys(step, trace, isSearchOnly),
		first_turn_tokens: recordedSizesReason,
		growth_tokens:
			recordedSizesReason ||
			describeIfIneffective(hasOneTurn && step.growth_tokens > 0, 'it is what later turns add, and there is one turn.'),
		output_tokens: describeIfIneffective(
			trace?.some(({output_tokens}) => output_tokens !== step.output_tokens),
			'the recorded sizes are used. Replace them with --set output_tokens.',
		),
		turns:
			trace !== undefined &&
			(step.turns ?? 0) > trace.length &&
			`is ${formatCount(step.turns)}, but the recording ends after ${formatPlural(trace.length, 'request')}, and so does the run.`,
		calls_per_message: describeIfIneffective(
			!step.as && step.calls_per_message,
			'only an emulated client calls tools. Name one with --as.',
		),
		thinking: describeIfIneffective(step.as && step.thinking, 'an emulated client asks for thinking in its own way.'),
		max_agents: noSearchReason,
		search_only: step.search_only && noSearchReason,
		mode: describeIfIneffective(
			isSearchOnly && modes.includes('cold'),
			'the search for the capacity is always warm. To run cold agents after it, set search_only to false.',
		),
		replies:
			step.replies === 'live' &&
			(describeIfIneffective(isSearchOnly, 'the search for the capacity feeds no responses back.') ||
				describeIfIneffective(hasOneTurn, 'no response is fed back, as there is one turn.')),
		shared_tokens: describeIfIneffective(
			step.shared_tokens > 0 && !isSearch && !modes.includes('warm'),
			'cold agents change the start of every request, so they share nothing.',
		),
	};
}
