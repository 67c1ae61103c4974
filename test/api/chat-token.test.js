import * as fc from 'fast-check';
import {expect, test} from 'vitest';
import {decodePlainToken} from '../../source/api/protocols/chat-token.ts';
import {OutputAccumulator} from '../../source/api/protocols/output-accumulator.ts';

/** Events in the shapes of vLLM, llama.cpp, Ollama and SGLang. */
const typicalEvents = [
	'{"id":"chatcmpl-1","object":"chat.completion.chunk","created":1798884993,"model":"tiny","choices":[{"index":0,"delta":{"content":" ref"},"logprobs":null,"finish_reason":null,"token_ids":null}],"usage":{"prompt_tokens":14,"total_tokens":15,"completion_tokens":1,"completion_tokens_details":null}}',
	'{"choices":[{"finish_reason":null,"index":0,"delta":{"reasoning_content":" loc"}}],"created":1798880243,"id":"chatcmpl-2","model":"tiny","system_fingerprint":"b1","object":"chat.completion.chunk"}',
	'{"id":"chatcmpl-3","object":"chat.completion.chunk","created":1798880174,"model":"tiny","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","reasoning":"é"},"finish_reason":null}]}',
	'{"id":"4","object":"chat.completion.chunk","created":1798880174,"model":"tiny","choices":[{"index":0,"delta":{"role":null,"content":" a","reasoning_content":null,"tool_calls":null},"logprobs":null,"finish_reason":null,"matched_stop":null}],"usage":{"prompt_tokens":14,"total_tokens":15,"completion_tokens":1,"prompt_tokens_details":null,"reasoning_tokens":0}}',
];

test.each(typicalEvents)('a typical event takes the fast path without JSON parsing: %#', event => {
	expect(decodePlainToken(event, new OutputAccumulator(true))).toBe(true);
});

function getDecodeOutcome(addEvent) {
	const output = new OutputAccumulator(true);
	try {
		addEvent(output);
		return {...output};
	} catch {
		return 'unreadable';
	}
}

test('the fast path and JSON parsing give the same output for any mutated event', async () => {
	const valueArbitrary = fc.constantFrom(
		'null',
		'0',
		'07',
		'12',
		'1.5',
		'""',
		'"error"',
		'"stop"',
		'"a\\nb"',
		'"\t"',
		'"',
		'{}',
	);
	const mutatedEventArbitrary = fc
		.tuple(fc.constantFrom(...typicalEvents), fc.nat(16), valueArbitrary)
		.map(([event, targetIndex, replacement]) => {
			let matchIndex = 0;
			return event.replace(/(?<=:)("[^"]*"|\w+)/g, originalValue =>
				matchIndex++ === targetIndex ? replacement : originalValue,
			);
		});
	await fc.assert(
		fc.property(mutatedEventArbitrary, event => {
			expect(getDecodeOutcome(output => output.addRawEvent(event, 1))).toEqual(
				getDecodeOutcome(output => output.add(JSON.parse(event), 1)),
			);
		}),
		{seed: 1, numRuns: 1000},
	);
});
