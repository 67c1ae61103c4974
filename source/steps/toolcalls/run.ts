import type {Completion} from '../../api/protocols/completion.ts';
import type {Conversation, Message} from '../../api/protocols/conversation.ts';
import {classifyFailure, getErrorText} from '../../api/protocols/error-classification.ts';
import {isWordSalad} from '../../api/text/word-salad.ts';
import {describeTextDefect, isDegenerate} from '../../schema/text-defects.ts';
import type {ServerSession} from '../../server/session.ts';
import {getAnswerText, hasReasoning, hasToolCallMarkup} from '../completion-text.ts';
import {countFreeSlots, runWithConcurrency} from '../slots.ts';
import {planUniformLevel, type RunningLevel, type StepWorkload} from '../workload.ts';
import {findToolCallDefects} from './call-format.ts';
import {checkTools, type ToolCheckDefinition, toolCheckDefinitions} from './checks.ts';
import {checksRequiringCall, plainReplyCheckName} from './names.ts';
import {runParserProbes} from './probes/run-probes.ts';
import {checkPromptTokens, sendWithOutputLimit, summarizeResponse} from './responses.ts';
import type {ToolCheck, ToolcallsRecords} from './schema.ts';
import {type ToolcallsStep, toolcallsSettings} from './settings.ts';

function sendCheckRequest(
	session: ServerSession,
	level: RunningLevel,
	prompt: Conversation,
	options: {stream: boolean; thinking?: boolean},
) {
	return sendWithOutputLimit(session, async maxTokens => {
		const {reply} = await level.measure({}, hooks =>
			session.sendRequest(prompt, {...hooks, ...options, maxTokens, keepText: true, allowEmpty: true}),
		);
		return reply;
	});
}

type ToolCheckOutcome = Pick<ToolCheck, 'pass' | 'cause' | 'detail'> & {flaws?: string[]};

/**
 * llama.cpp rejects tools with HTTP 500. HTTP 503 is excluded because a busy server's message may contain "tool" as
 * part of the model name.
 */
function isToolsRejection(reply: Completion): boolean {
	const errorCode = classifyFailure(reply);
	if (errorCode !== 'rejected' && errorCode !== 'server_error') return false;
	if (reply.status === 400 || reply.status === 422) return true;
	return reply.status !== 503 && /tool|jinja/i.test(getErrorText(reply));
}

/** Returns the outcome for a response that is no evidence about the model; otherwise null. */
function classifyUnanswered(reply: Completion): ToolCheckOutcome | null {
	if (reply.outcome !== 'ok') {
		return {
			pass: null,
			cause: isToolsRejection(reply) ? 'tools_rejected' : 'request_failed',
			detail: reply.error ?? '',
		};
	}
	if (reply.finishReason !== 'length' || !hasReasoning(reply) || getAnswerText(reply) || reply.toolCalls.length > 0)
		return null;
	return {pass: null, cause: 'out_of_tokens', detail: 'ran out of tokens while reasoning'};
}

function detectMalformedCall(reply: Completion): ToolCheckOutcome | null {
	const flaws = findToolCallDefects(reply.toolCalls, {streamed: reply.json === undefined});
	if (flaws.length === 0) return null;
	return {
		pass: false,
		cause: 'malformed_call',
		flaws,
		detail: `${flaws.join('; ')}: ${summarizeResponse(reply)}`,
	};
}

function evaluateToolCheck(check: ToolCheckDefinition, reply: Completion): ToolCheckOutcome {
	const answer = getAnswerText(reply);
	if (reply.toolCalls.length === 0 && hasToolCallMarkup(answer)) {
		return {pass: false, cause: 'call_as_text', detail: `the call came as text: ${answer}`};
	}
	if (!check.isCorrect({toolCalls: reply.toolCalls, answer})) {
		return {pass: false, cause: 'wrong_answer', detail: `expected ${check.expected}; got ${summarizeResponse(reply)}`};
	}
	return detectMalformedCall(reply) ?? {pass: true, cause: null, detail: summarizeResponse(reply)};
}

/** Describes the defect of a response to an English question, or returns null. Factual correctness is not checked. */
function describePlainReplyDefect(reply: Completion): string | null {
	const answer = getAnswerText(reply);
	const defect = answer === '' ? 'empty' : reply.textDefects?.find(isDegenerate);
	if (defect) return describeTextDefect(defect);
	return isWordSalad(answer) ? 'random words' : null;
}

function evaluatePlainReply(reply: Completion): ToolCheckOutcome {
	const defect = describePlainReplyDefect(reply);
	return defect
		? {pass: false, cause: 'garbled', detail: `${defect}: ${summarizeResponse(reply)}`}
		: {pass: true, cause: null, detail: summarizeResponse(reply)};
}

const planLevels = (step: ToolcallsStep) =>
	Array.from({length: step.repeats}, (_, index) => {
		const concurrency = Object.keys(toolCheckDefinitions).length + (step.plain_reply && index === 0 ? 1 : 0);
		const streamedRepeatCount = Object.values(toolCheckDefinitions).filter(check => check.repeatsAsStream).length;
		return planUniformLevel(step.repeats > 1 ? `tools ${index + 1}` : 'tools', {
			concurrency,
			requests: concurrency + streamedRepeatCount,
			prompt: checkPromptTokens,
			output: 60,
		});
	});

/** Whether the plain request failed or its response was garbled, and no check got a tool call. */
function isServerUnusable(outcomesByName: Map<string, ToolCheckOutcome>): boolean {
	const cause = outcomesByName.get(plainReplyCheckName)?.cause;
	return (
		(cause === 'garbled' || cause === 'request_failed') &&
		!checksRequiringCall.some(name => outcomesByName.get(name)?.pass)
	);
}

export const toolcallsWorkload: StepWorkload<typeof toolcallsSettings.schema, ToolcallsRecords> = {
	...toolcallsSettings,
	ignoresSeed: 'the tool-call checks are fixed requests.',
	plan: step => ({levels: planLevels(step)}),

	async run(step, context) {
		const {session, recordRow} = context;
		const outcomesByName = new Map<string, ToolCheckOutcome>();

		function recordCheck(name: string, reply: Completion, checkOutcome: ToolCheckOutcome): void {
			if (reply.outcome === 'aborted') return;
			outcomesByName.set(name, checkOutcome);
			const isOk = reply.outcome === 'ok';
			recordRow({
				name,
				...checkOutcome,
				detail: session.http.redactText(checkOutcome.detail, 240),
				flaws: checkOutcome.flaws ?? [],
				finish: reply.finishReason,
				output_tokens: isOk ? reply.usage.output : null,
				latency_s: isOk ? reply.last_s - reply.sent_s : null,
				reasoning_tokens_seen: hasReasoning(reply),
			});
		}

		async function runToolCheck(level: RunningLevel, name: string, check: ToolCheckDefinition): Promise<void> {
			const prompt = {messages: check.messages, tools: checkTools};
			const reply = await sendCheckRequest(session, level, prompt, {stream: check.stream ?? false});
			const checkOutcome = classifyUnanswered(reply) ?? evaluateToolCheck(check, reply);
			if (!checkOutcome.pass || !check.repeatsAsStream) return recordCheck(name, reply, checkOutcome);
			const streamed = await sendCheckRequest(session, level, prompt, {stream: true});
			const streamedOutcome = classifyUnanswered(streamed) ?? evaluateToolCheck(check, streamed);
			const detail = `when streamed, ${streamedOutcome.detail}`;
			recordCheck(name, reply, streamedOutcome.pass === false ? {...streamedOutcome, detail} : checkOutcome);
		}

		async function runPlainReplyCheck(level: RunningLevel): Promise<void> {
			const messages: Message[] = [{role: 'user', content: 'In two sentences, explain what a unit test is.'}];
			const reply = await sendCheckRequest(session, level, {messages}, {stream: true, thinking: false});
			// Some servers abort a response that repeats itself.
			const isRepetitive = reply.textDefects?.some(defect => defect === 'repetition' || defect === 'phrase_loop');
			const checkOutcome = (isRepetitive ? null : classifyUnanswered(reply)) ?? evaluatePlainReply(reply);
			recordCheck(
				plainReplyCheckName,
				reply,
				checkOutcome.cause === 'tools_rejected' ? {...checkOutcome, cause: 'request_failed'} : checkOutcome,
			);
		}

		const plans = planLevels(step);
		const slots = await countFreeSlots(context, Math.max(...plans.map(plan => plan.concurrency)));
		let isCompleted = false;
		for (const [index, plan] of plans.entries()) {
			isCompleted = await context.runLevel(plan, null, level => {
				const jobs = Object.entries(toolCheckDefinitions).map(
					([name, check]) =>
						() =>
							runToolCheck(level, name, check),
				);
				if (step.plain_reply && index === 0) jobs.push(() => runPlainReplyCheck(level));
				return runWithConcurrency(slots, jobs);
			});
		}
		if (isServerUnusable(outcomesByName)) context.stopEarly('neither text nor tool calls are usable');
		else if (isCompleted) await runParserProbes(step.parser_probes, context, slots);
	},
};
