import type {AgentProfile} from '../../agents/agent.ts';
import type {AgentRequest} from '../../agents/session.ts';
import {fileReaderName} from '../../agents/tools.ts';
import type {Completion} from '../../api/protocols/completion.ts';
import {type ToolCall, unfinishedCallDefect} from '../../api/protocols/tool-calls.ts';
import {getArrayByPath, getStringByPath, parseObject} from '../../base/json.ts';
import {getAnswerText, hasReasoning, hasToolCallMarkup} from '../completion-text.ts';
import type {AgentCheckContext} from './check-context.ts';
import {convertToChatRequest} from './control-requests.ts';
import {type AgentCheckOutcome, createFailedOutcome, createPassedOutcome, createUndecidedOutcome} from './outcome.ts';
import {type CompatibilityScript, fileText} from './script.ts';
import {isTransientFailure} from './sender.ts';

/**
 * Output limits that are ample for one tool call yet end quickly if a model never stops. A reasoning model gets
 * `reasoning`.
 */
const outputLimits = {answer: 300, reasoning: 1024};

/** A defect that the model's sampling could cause fails a client only if it occurs this many times in a row. */
const confirmationCount = 3;

/**
 * Why a client would run no tool. `server`: only the server can cause it. `either`: the model can too, but the client
 * cannot work in either case. `model`: it is taken to be the model's choice, unless another API delivers the call.
 */
type CallDefect = {detail: string; source: 'server' | 'either' | 'model'; fix?: string};

function findWireDefect({api}: AgentProfile, {id, wireFormat, flaws}: ToolCall): string | null {
	if (!id) return 'has no id';
	if (wireFormat.hasSplitName) return 'has its name streamed in chunks';
	if (flaws.includes(unfinishedCallDefect)) return 'has no response.output_item.done event';
	return api === 'chat' && wireFormat.hasRawArguments ? 'has arguments that are not a string of JSON' : null;
}

/** Validates the call against the offered tools, as a client does before it runs one. */
function findContentDefect({conversation: {tools = []}}: AgentRequest, call: ToolCall): CallDefect | null {
	const tool = tools.find(candidate => candidate.type === 'function' && candidate.name === call.name);
	const isNamespaceMember = tools.some(
		candidate =>
			candidate.type === 'other' &&
			getArrayByPath(candidate.value, 'tools').some(member => getStringByPath(member, 'name') === call.name),
	);
	if (!tool && !isNamespaceMember)
		return {detail: `a tool call names "${call.name}", which was not offered`, source: 'either'};
	const callArguments = parseObject(call.arguments);
	if (!callArguments) return {detail: "the arguments of the model's call are not JSON", source: 'model'};
	const missingName = getArrayByPath(tool, 'parameters.required').find(name => !(String(name) in callArguments));
	return missingName ? {detail: `a tool call lacks its required argument "${missingName}"`, source: 'either'} : null;
}

function findCallDefect(
	{agent, advice}: AgentCheckContext,
	request: AgentRequest,
	reply: Completion,
): CallDefect | null {
	const [call] = reply.toolCalls;
	if (call) {
		const wireDefect = reply.finishReason === 'length' ? null : findWireDefect(agent, call);
		return wireDefect ? {detail: `a tool call ${wireDefect}`, source: 'server'} : findContentDefect(request, call);
	}
	if (reply.finishReason === 'tool_calls')
		return {detail: 'a response ends with a tool call but contains none', source: 'server'};
	const answer = getAnswerText(reply);
	return hasToolCallMarkup(answer) && answer.includes(fileReaderName) && reply.finishReason !== 'length'
		? {detail: 'a tool call comes as text', source: 'server', fix: advice.toolParser}
		: {detail: 'the model made no tool call', source: 'model'};
}

type RequestToolCall = (request: AgentRequest) => Promise<Completion>;

async function evaluateDefect(
	context: AgentCheckContext,
	request: AgentRequest,
	{detail, source, fix}: CallDefect,
	requestToolCall: RequestToolCall,
): Promise<AgentCheckOutcome> {
	if (source === 'server') return createFailedOutcome(detail, fix ?? null);
	const needsControl = source === 'model';
	if (needsControl && context.agent.api === 'chat') return createUndecidedOutcome(detail);
	const controlRequest = convertToChatRequest(request);
	async function isControlCorrect(): Promise<boolean> {
		const reply = await requestToolCall(controlRequest);
		return reply.outcome === 'ok' && findCallDefect(context, controlRequest, reply) === null;
	}
	async function isReproduced(): Promise<boolean> {
		const reply = await requestToolCall(request);
		return reply.outcome === 'ok' && findCallDefect(context, request, reply) !== null;
	}
	for (let round = 1; round <= confirmationCount; round++) {
		if (round > 1 && !(await isReproduced())) return createUndecidedOutcome(`${detail}, though not on every attempt`);
		if (needsControl && !(await isControlCorrect())) return createUndecidedOutcome(detail);
	}
	if (!needsControl) return createFailedOutcome(detail, null);
	return createFailedOutcome(
		`no usable tool call arrives on ${request.protocol.name}, although one does on Chat Completions`,
		`Upgrade the server or the API adapter that serves ${request.protocol.path}.`,
	);
}

/** Checks a tool call round trip, and judges the call as the client would. */
export async function checkToolCall(
	context: AgentCheckContext,
	script: CompatibilityScript,
	promptTokens: number,
): Promise<AgentCheckOutcome> {
	const {agent, session, sender} = context;
	const remainingTokens = (session.server.window ?? Number.POSITIVE_INFINITY) - promptTokens;
	let outputLimit = session.isReasoningModel ? outputLimits.reasoning : outputLimits.answer;
	const requestToolCall: RequestToolCall = async request =>
		(await sender.requestCompletion(request, Math.max(1, Math.min(outputLimit, remainingTokens)))).reply;
	let reply = await requestToolCall(script.first);
	if (outputLimit < outputLimits.reasoning && hasReasoning(reply) && !getAnswerText(reply) && !reply.toolCalls[0]) {
		outputLimit = outputLimits.reasoning;
		reply = await requestToolCall(script.first);
	}
	if (reply.outcome !== 'ok') return createUndecidedOutcome(`a request failed (${reply.error})`);
	const defect = findCallDefect(context, script.first, reply);
	if (defect && reply.finishReason === 'length') return createUndecidedOutcome(defect.detail);
	if (defect) return evaluateDefect(context, script.first, defect, requestToolCall);
	const call = reply.toolCalls[0] as ToolCall;
	// Codex accepts a tool call regardless of its index. The behaviour of the other clients is unknown.
	if (agent.api !== 'responses' && call.wireFormat.lacksIndex)
		return createUndecidedOutcome(call.flaws[0] ?? 'a tool call has no index');

	const {reasoning = '', reasoningField, reasoningExtra, content: text} = reply;
	const toolCall = {id: call.id, name: call.name, arguments: call.arguments};
	const toolStepMessages = script.session.buildToolTurn(
		{reasoning, reasoningField, reasoningExtra, text},
		toolCall,
		fileText,
	);
	const followUpExchange = await sender.countTokens(
		script.session.buildRequest(session.model, [...script.initialMessages, ...toolStepMessages]),
	);
	if (followUpExchange.isAccepted)
		return createPassedOutcome(`${call.name}(${call.arguments}), and its result was accepted`);
	if (isTransientFailure(followUpExchange.reply) || !(await sender.confirmCause(followUpExchange, script.first)))
		return createUndecidedOutcome(`a request failed (${followUpExchange.reply.error})`);
	return createFailedOutcome(
		`the server rejects the result of its own tool call (${followUpExchange.reply.error})`,
		null,
	);
}
