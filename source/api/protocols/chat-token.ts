/**
 * Fast path: nearly every event of a chat stream is a single plain-text delta. Matching such an event with a regular
 * expression is cheaper than JSON.parse, and any other event is parsed normally.
 * It saves about 7% of the CPU time per token at 256 streams.
 */
import type {CompletionSink} from './protocol.ts';

const unescapedTextPattern = String.raw`[^"\\\x00-\x1f]*`;
const countPattern = String.raw`[1-9]\d{0,9}`;

// Fields that the decoder ignores.
const ignoredEventField = `(?:"(?:id|model|system_fingerprint)":"${unescapedTextPattern}"|"object":"chat\\.completion\\.chunk"|"created":${countPattern})`;
const ignoredChoiceField = '(?:"index":0|"(?:finish_reason|logprobs|token_ids|matched_stop)":null)';
const ignoredDeltaField = '(?:"role":"assistant"|"(?:role|content|reasoning_content|tool_calls)":null)';
const nullDetailsField = '"(?:prompt|completion)_tokens_details":null';

const textFieldPattern = `"(content|reasoning|reasoning_content)":"(${unescapedTextPattern})"`;
// The lookahead rejects a duplicate key, which would override the text in JSON.parse.
const deltaPattern = `"delta":\\{(?:${ignoredDeltaField},)*${textFieldPattern}(?:,(?!"\\1")${ignoredDeltaField})*\\}`;
const choicesPattern = `"choices":\\[\\{(?:${ignoredChoiceField},)*${deltaPattern}(?:,${ignoredChoiceField})*\\}\\]`;
const usagePattern = `"usage":\\{"prompt_tokens":(${countPattern}),"total_tokens":(${countPattern}),"completion_tokens":(${countPattern})(?:,${nullDetailsField})*(,"reasoning_tokens":0)?\\}`;
const plainTokenPattern = new RegExp(
	`^\\{(?:${ignoredEventField},)*${choicesPattern}(?:,${ignoredEventField})*(?:,${usagePattern}|,"usage":null)?\\}$`,
);

/** Decodes a plain-text delta event exactly as the chat decoder would. Returns whether `data` matched. */
export function decodePlainToken(data: string, sink: CompletionSink): boolean {
	const match = plainTokenPattern.exec(data);
	if (!match) return false;
	const {1: field, 2: text = '', 3: promptTokens, 4: totalTokens, 5: outputTokens, 6: zeroReasoningField} = match;
	if (field === 'content') sink.addText(text);
	else if (text !== '') sink.addReasoning(text, field === 'reasoning' ? 'reasoning' : 'reasoning_content');
	if (promptTokens === undefined) return true;
	const {counts} = sink;
	counts.prompt = Number(promptTokens);
	counts.total = Number(totalTokens);
	counts.output = Number(outputTokens);
	if (zeroReasoningField) counts.reasoning ??= 0;
	sink.recordOutputTokens(counts.output);
	return true;
}
