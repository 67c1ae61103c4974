// Names that the workload writes and the aggregator reads. They are separate from the schemas so that the aggregator
// does not import zod.

export const toolCheckNames = [
	'single_call',
	'tool_result_roundtrip',
	'parallel_calls',
	'no_false_call',
	'streaming_call',
	'path_argument',
] as const;

export const checksRequiringCall: string[] = [
	'single_call',
	'parallel_calls',
	'streaming_call',
	'path_argument',
] satisfies (typeof toolCheckNames)[number][];

export const plainReplyCheckName = 'plain_reply';

/** The probes that matter most to an agent that edits files. */
const editingProbes = ['whitespace', 'value_types', 'wide_characters'] as const;

const allProbes = [
	...editingProbes,
	'end_marker',
	'streamed_parallel',
	'long_argument',
	'call_in_reasoning',
	'many_tools',
	'required_choice',
	'cache_hit',
] as const;

export type ProbeName = (typeof allProbes)[number];

/** The probes that each value of `parser_probes` runs. */
export const probeSets = {none: [], editing: editingProbes, all: allProbes} as const;
