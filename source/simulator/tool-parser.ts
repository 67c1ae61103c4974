/** The injected parser faults follow public bug reports, and were not compared with the real parsers. */
import type {IntendedCall} from './model.ts';
import type {ParserFault, SimulatorSettings} from './settings.ts';
import {callEndMarker, getCallMarkup} from './template.ts';

/**
 * A fragment of parsed output sent to the client. A `call` has the tool name as its text, and the following `arguments`
 * fragments belong to it.
 */
export type OutputFragment = {kind: 'text' | 'reasoning' | 'call' | 'arguments'; text: string};

/** A span of raw model output. Markup is withheld, and its `releasedFragments` are sent when the span ends. */
export type OutputSpan = {kind: OutputFragment['kind'] | 'markup'; text: string; releasedFragments?: OutputFragment[]};

export type ToolParserContext = {settings: SimulatorSettings; streamed: boolean; hasCacheHit(): boolean};

function applyValueFaults(value: unknown, hasFault: (fault: ParserFault) => boolean): unknown {
	if (typeof value === 'string') return hasFault('strips_whitespace') ? value.trim() : value;
	return hasFault('stringifies_values') ? JSON.stringify(value) : value;
}

/** Returns the arguments JSON that the client receives, with the parser faults applied. */
function applyArgumentFaults(call: IntendedCall, {settings, streamed, hasCacheHit}: ToolParserContext): string {
	const hasFault = (fault: ParserFault) => settings.parser_faults.includes(fault);
	const values = Object.entries(call.arguments).map(([key, value]) => [key, applyValueFaults(value, hasFault)]);
	let text = JSON.stringify(Object.fromEntries(values));
	if (hasFault('ends_at_marker')) text = text.split(callEndMarker)[0] as string;
	if (hasFault('cuts_at_split_character') && streamed) text = text.split(/\P{ASCII}/u)[0] as string;
	if (hasFault('corrupts_on_cache_hit') && hasCacheHit()) text = text.slice(0, text.length >> 1);
	return text;
}

/**
 * Returns the raw model output for `calls` and the fragments that the tool parser, with its injected faults, emits for
 * it.
 */
export function parseCalls(calls: IntendedCall[], context: ToolParserContext): OutputSpan[] {
	const {tool_parser, parser_faults} = context.settings;
	const mergesCalls = context.streamed && parser_faults.includes('merges_streamed_calls');
	return calls.flatMap((call, index): OutputSpan[] => {
		const {before, after} = getCallMarkup(call.name);
		const rawArguments = JSON.stringify(call.arguments);
		if (tool_parser !== 'on') return [{kind: 'text', text: before + rawArguments + after}];

		const parsedArguments = applyArgumentFaults(call, context);
		const passesThrough = parsedArguments === rawArguments && !parser_faults.includes('buffers_arguments');
		return [
			{
				kind: 'markup',
				text: before,
				releasedFragments: mergesCalls && index > 0 ? [] : [{kind: 'call', text: call.name}],
			},
			passesThrough
				? {kind: 'arguments', text: rawArguments}
				: {kind: 'markup', text: rawArguments, releasedFragments: [{kind: 'arguments', text: parsedArguments}]},
			{kind: 'markup', text: after},
		];
	});
}
