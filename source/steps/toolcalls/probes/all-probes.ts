import {defineTool} from '../checks.ts';
import type {ProbeName} from '../names.ts';
import {type ExpectedCallTest, runExpectedCallTest} from './attribute-failure.ts';
import {probeCacheHit} from './cache-hit.ts';
import {createWriteFileCalls} from './expected-calls.ts';
import {probeLongArgument} from './long-argument.ts';
import {probeManyTools, probeRequiredChoice} from './offered-tools.ts';
import type {ParserProbeFunction} from './probe.ts';
import {probeCallInReasoning} from './reasoning.ts';

const createExpectedCallProbe =
	(test: ExpectedCallTest): ParserProbeFunction =>
	context =>
		runExpectedCallTest(context, test);

const indentedText = '    return x\n';
const endMarkerText = 'End with </arg_value>, </parameter> or </tool_call> and go on';

const selectLinesTool = defineTool('select_lines', 'Select lines of the open file.', {
	ranges: {type: 'array', items: {type: 'object', properties: {from: {type: 'integer'}}}},
	count: {type: 'integer'},
	// The type excludes string, because in a format without quotes null could validly be parsed as a string.
	label: {type: ['integer', 'null']},
});

export const parserProbes: Record<ProbeName, ParserProbeFunction> = {
	whitespace: createExpectedCallProbe({
		expectedCalls: createWriteFileCalls(indentedText),
		buildPadded: repeats => createWriteFileCalls(indentedText + ' \t\n'.repeat(repeats)),
		passDetail: 'indentation and the last newline are kept',
	}),
	value_types: createExpectedCallProbe({
		expectedCalls: {
			tool: 'select_lines',
			calls: [{ranges: [{from: 3}], count: 2, label: null}],
			tools: [selectLinesTool],
		},
		passDetail: 'arrays, objects, numbers and null keep their types',
	}),
	wide_characters: createExpectedCallProbe({
		// 鱻 and 🦩 are rare enough to take several tokens each.
		expectedCalls: createWriteFileCalls('café 鱻 🦩 ok'),
		passDetail: 'multi-byte characters arrive intact',
	}),
	end_marker: createExpectedCallProbe({
		expectedCalls: createWriteFileCalls(endMarkerText),
		buildPadded: repeats => createWriteFileCalls(endMarkerText + ' and on'.repeat(repeats)),
		passDetail: 'an end marker inside an argument is kept as text',
	}),
	streamed_parallel: createExpectedCallProbe({
		expectedCalls: createWriteFileCalls('first line', 'second line'),
		passDetail: 'parallel calls are the same with and without streaming',
	}),
	long_argument: probeLongArgument,
	call_in_reasoning: probeCallInReasoning,
	many_tools: probeManyTools,
	required_choice: probeRequiredChoice,
	cache_hit: probeCacheHit,
};
