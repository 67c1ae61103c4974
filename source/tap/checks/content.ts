/** Compares a completed response with its request. */
import type {Completion} from '../../api/protocols/completion.ts';
import type {ToolDefinition} from '../../api/protocols/conversation.ts';
import type {ParsedRequest} from '../../api/protocols/protocol.ts';
import {formatCount, formatPlural} from '../../base/format.ts';
import {getArrayByPath, parseObject} from '../../base/json.ts';
import type {Advice} from '../../schema/server.ts';
import type {Anomaly, RequestChecks} from '../../schema/tap-checks.ts';
import type {PromptCountStatus} from './prompt-count.ts';

/** No tokenizer averages more characters per token over a response. */
const maxCharactersPerToken = 32;
/** A model that ends its turn without any text generates fewer tokens than this. */
const minWithheldTokens = 6;
/** Engines differ by a few tokens in how they count the end of a response. */
const minOutputRatio = 0.9;

const wrongCountFix = 'Check the gateway or API adapter. Clients compact their history by these counts.';

const countOutputCharacters = ({content, toolCalls}: Completion) =>
	toolCalls.reduce((sum, call) => sum + call.arguments.length, content.length);

function findUsageAnomaly(completion: Completion, promptCount: PromptCountStatus): Anomaly | null {
	const {prompt, output, cachedExceedsPrompt} = completion.usage;
	const characters = countOutputCharacters(completion);
	const description = [
		promptCount === 'impossible' && `${formatPlural(prompt ?? 0, 'token')} for an entire prompt`,
		cachedExceedsPrompt && 'more cached tokens than prompt tokens',
		// An output count of zero is parsed as null.
		(output ?? 0) * maxCharactersPerToken < characters &&
			`${formatPlural(output ?? 0, 'output token')} for ${formatPlural(characters, 'character')}`,
	].find(Boolean);
	return description ? {description, fix: wrongCountFix} : null;
}

function findLengthAnomaly({settings}: ParsedRequest, completion: Completion, advice: Advice): Anomaly | null {
	const {maxTokens, fields} = settings;
	const {output, prompt} = completion.usage;
	if (output === null) return null;
	const minTokens = fields?.ignore_eos === true ? maxTokens : fields?.min_tokens;
	const describeShortfall = (limit: number) => `${formatCount(output)} of ${formatPlural(limit, 'token')}`;
	if (typeof minTokens === 'number' && output < minTokens * minOutputRatio)
		return {description: `${describeShortfall(minTokens)} that the request required`, fix: advice.forceOutput};
	if (completion.finishReason !== 'length' || maxTokens === null || output >= maxTokens * minOutputRatio) return null;
	return {
		description: `a length limit after ${describeShortfall(maxTokens)} allowed${prompt ? `, with ${formatCount(prompt)} in the prompt` : ''}`,
		fix: `${advice.growWindow}, or the server's output limit.`,
	};
}

function describeCallDefect(call: Completion['toolCalls'][number], tools: ToolDefinition[]): string | null {
	const tool = tools.find(candidate => candidate.type === 'function' && candidate.name === call.name);
	// A tool of another type, such as a namespace, can define further names and free-form arguments.
	if (tool?.type !== 'function')
		return tools.every(({type}) => type === 'function') ? 'a call to a tool that the request does not define' : null;
	const callArguments = parseObject(call.arguments.trim() || '{}');
	if (!callArguments) return 'arguments that are not a JSON object';
	const isMissing = (name: unknown) => typeof name === 'string' && !Object.hasOwn(callArguments, name);
	return getArrayByPath(tool.parameters, 'required').some(isMissing) ? 'a call without a required argument' : null;
}

/** Returns undefined if the response has no sign of a tool call. */
function findToolCallAnomaly(tools: ToolDefinition[], completion: Completion): Anomaly | null | undefined {
	const {toolCalls, finishReason, content, hasReasoning, usage} = completion;
	const fix = "Check the server's tool parser and chat template. The model itself can also be the cause.";
	if (toolCalls.length > 0) {
		const description = toolCalls.map(call => describeCallDefect(call, tools)).find(Boolean);
		return description ? {description, fix} : null;
	}
	if (finishReason === 'tool_calls') return {description: 'the finish reason of a tool call, but no call', fix};
	const withheldTokens = content.trim() || hasReasoning ? 0 : (usage.output ?? 0) - (usage.reasoning ?? 0);
	if (withheldTokens < minWithheldTokens) return undefined;
	return {description: `${formatPlural(withheldTokens, 'output token')}, but neither text nor a call`, fix};
}

/** Checks the token counts, the output length and the tool calls of a successful response. */
export function checkContent(
	request: ParsedRequest,
	completion: Completion,
	promptCount: PromptCountStatus,
	advice: Advice,
): RequestChecks {
	const {prompt, output} = completion.usage;
	const {tools = []} = request.conversation;
	const checks: RequestChecks = {};
	const usageAnomaly = findUsageAnomaly(completion, promptCount);
	if (prompt !== null || output !== null) checks.usage = usageAnomaly;
	if (output !== null && !usageAnomaly) checks.outputs = findLengthAnomaly(request, completion, advice);
	// The output limit can cut a call short.
	const canHaveCall = tools.length > 0 && completion.finishReason !== 'length';
	const toolCallAnomaly = canHaveCall ? findToolCallAnomaly(tools, completion) : undefined;
	if (toolCallAnomaly !== undefined) checks.tool_calls = toolCallAnomaly;
	return checks;
}
