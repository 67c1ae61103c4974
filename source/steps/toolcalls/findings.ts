import {formatCount} from '../../base/format.ts';
import type {FindingRule} from '../../schema/rule.ts';
import {checksRequiringCall} from './names.ts';
import type {ToolcallsResult} from './schema.ts';

const detectMissingToolParser: FindingRule<ToolcallsResult> = ({result, advice}) => {
	const checks = result.toolcalls.flatMap(section => section.checks);
	// A server that also fails the request without tools does not reject them in particular.
	const isPlainRequestFailed = result.toolcalls.some(({plain_reply}) => plain_reply?.cause === 'request_failed');
	const affectedChecks = checks.filter(
		({cause}) => (cause === 'tools_rejected' && !isPlainRequestFailed) || cause === 'call_as_text',
	);
	if (!affectedChecks[0]) return null;
	const symptom =
		affectedChecks[0].cause === 'call_as_text'
			? 'Tool calls arrive as plain text'
			: 'The server rejects requests with tools';
	return {
		code: 'tool_parser',
		severity: 'error',
		message: `${symptom} in ${formatCount(affectedChecks.length)} of ${formatCount(checks.length)} checks, so clients cannot use tools.`,
		advice: advice.toolParser,
	};
};

/** The server accepted the tools and no call arrived as text, so a tool parser would not help. */
const detectNoToolCalls: FindingRule<ToolcallsResult> = ({result}) => {
	const checks = result.toolcalls
		.flatMap(section => section.checks)
		.filter(({name}) => checksRequiringCall.includes(name));
	if (checks.length < checksRequiringCall.length || checks.some(({cause}) => cause !== 'wrong_answer')) return null;
	return {
		code: 'no_tool_calls',
		severity: 'error',
		message: `The server accepts tools, but none of the ${formatCount(checks.length)} checks that need a call got the right one.`,
		advice: 'Use a model that is trained to call tools, and a chat template that shows them to it.',
	};
};

const malformedResponseAdvice = 'Update the server, or the gateway in front of it, that writes these responses.';

const detectMalformedCalls: FindingRule<ToolcallsResult> = ({result}) => {
	const checks = result.toolcalls.flatMap(section => section.checks);
	const affectedChecks = checks.filter(({cause}) => cause === 'malformed_call');
	if (affectedChecks.length === 0) return null;
	const defects = [...new Set(affectedChecks.flatMap(check => check.flaws))];
	return {
		code: 'malformed_tool_call',
		severity: 'error',
		message: `A strict client would reject the tool calls of ${formatCount(affectedChecks.length)} of ${formatCount(checks.length)} checks: ${defects.join('; ')}.`,
		advice: malformedResponseAdvice,
	};
};

/** Client libraries still parse a call with the wrong finish reason, so it fails no check. */
const detectWrongFinishReason: FindingRule<ToolcallsResult> = ({result}) => {
	const affectedCheck = result.toolcalls
		.flatMap(section => section.checks)
		.find(({name, pass, finish}) => pass && checksRequiringCall.includes(name) && finish !== 'tool_calls');
	if (!affectedCheck) return null;
	return {
		code: 'tool_finish_reason',
		severity: 'warning',
		message: `The tool call of ${affectedCheck.name} ends with the finish reason "${affectedCheck.finish}", not "tool_calls". A client that relies on the finish reason stops without running the tool.`,
		advice:
			affectedCheck.finish === 'length'
				? 'The model continued after its tool call. Check its chat template and stop tokens.'
				: malformedResponseAdvice,
	};
};

const detectGarbledOutput: FindingRule<ToolcallsResult> = ({result, advice}) => {
	const garbledCheck = result.toolcalls.map(section => section.plain_reply).find(check => check?.cause === 'garbled');
	if (!garbledCheck) return null;
	return {
		code: 'garbled_output',
		severity: 'error',
		message: `A plain response has ${garbledCheck.detail}`,
		advice: advice.template,
	};
};

export const toolCheckRules = [
	detectGarbledOutput,
	detectMissingToolParser,
	detectNoToolCalls,
	detectMalformedCalls,
	detectWrongFinishReason,
];
