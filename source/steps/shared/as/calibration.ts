/**
 * Result of the one-token requests sent before a loop emulates an agent: whether the server accepts the agent's
 * requests, and how it renders them.
 */

import type {AgentProfile} from '../../../agents/agent.ts';
import {getAgentProtocol, openSession} from '../../../agents/session.ts';
import {BodyWriter} from '../../../api/protocols/body-writer.ts';
import type {Completion} from '../../../api/protocols/completion.ts';
import type {Conversation} from '../../../api/protocols/conversation.ts';
import {classifyFailure, getErrorText} from '../../../api/protocols/error-classification.ts';
import {writeConversation} from '../../../api/protocols/protocol.ts';
import {sleep} from '../../../base/clock.ts';
import {generateNonce} from '../../../prompts/nonce.ts';
import type {PromptBuilder, PromptSegment} from '../../../prompts/prompt-builder.ts';
import {typicalCharactersPerToken} from '../../../prompts/token-estimate.ts';
import {computeMinTokens} from '../../../server/audit/token-count-auditor.ts';
import type {ServerSession} from '../../../server/session.ts';
import {waitForRetryAfter} from '../../retry-after.ts';
import type {StepContext} from '../../workload.ts';
import {
	type AgentPromptBuilder,
	createAgentPromptBuilder,
	type RequestStyle,
	type TokenOverheads,
} from './agent-prompt-builder.ts';

export type AgentCalibration = {
	promptBuilder: AgentPromptBuilder;
	overheads: TokenOverheads;
	/** False if the server returned no token count for the full first prompt, whose size is then an estimate. */
	isPrefixCounted: boolean;
	/** The server's error message for the agent's default prompt prefix, if the agent's workaround then succeeded. */
	workaroundReason: string | null;
	rejection: AgentRejection | null;
};

/** `reason` is already redacted and safe to display. */
type AgentRejection = {prompt: PromptSegment; status: number | null; reason: string; attempts: Completion[]};

/** Extracts the chat template's error message, which llama.cpp puts after an excerpt of the template source. */
function getRejectionReason(reply: Completion, {http}: ServerSession): string {
	const templateError = /Jinja Exception: (.+)/.exec(getErrorText(reply))?.[1];
	return templateError ? `HTTP ${reply.status}: ${http.redactText(templateError)}` : (reply.error ?? '');
}

class AgentRejectedError extends Error {
	constructor(readonly rejection: AgentRejection) {
		super();
	}
}

/** Token counts of the filler texts. */
const sampleTokens = {shortText: 32, longText: 700, reasoning: 64};

/** A smaller relative change in a tool result's token count is within the sizing error of the sample. */
const minScalingRatio = 0.02;

const maxAttempts = 3;

/** Includes 500, because chat template errors are often returned with that status. */
const rejectionStatuses = [400, 404, 405, 422, 500, 501];

/**
 * With zero overheads a segment counts only its filler tokens, so the difference from the server's count is the
 * overhead.
 */
const zeroOverheads: TokenOverheads = {
	prefixTokens: {full: 0, least: 0},
	call: 0,
	userTurn: 0,
	reasoningWrapperTokens: 0,
	dropsReasoning: false,
	droppedTokensPerCall: 0,
	resultScale: 1,
};

/** Estimates overheads for the plan made before any request, and for servers that report no token counts. */
export function estimateOverheads(agent: AgentProfile, isAfterRejection = false): TokenOverheads {
	function estimatePrefixTokens(tokens: number): number {
		const {protocol, buildInitialMessages, tools} = openSession(agent, {
			nonce: '0',
			tokens,
			afterRefusal: isAfterRejection,
		});
		const characters = JSON.stringify(writeConversation(protocol, {messages: buildInitialMessages(''), tools})).length;
		return Math.round(characters / typicalCharactersPerToken);
	}
	return {
		...zeroOverheads,
		prefixTokens: {full: estimatePrefixTokens(Number.POSITIVE_INFINITY), least: estimatePrefixTokens(0)},
		call: 50,
		userTurn: 30,
	};
}

/**
 * Formats `reasoning` like that of `sampleResponse`. Ollama accepts reasoning only as `encrypted_content`, which it
 * fills with the plain text.
 */
function buildReasoningLike(
	sampleResponse: Completion | undefined,
	reasoning: string,
): ReturnType<RequestStyle['buildReasoningFields']> {
	const isEchoed =
		sampleResponse !== undefined && sampleResponse.reasoningExtra?.encrypted_content === sampleResponse.reasoning;
	return {
		reasoning,
		reasoningField: sampleResponse?.reasoningField,
		...(isEchoed && {reasoningExtra: {encrypted_content: reasoning}}),
	};
}

class AgentCalibrator {
	readonly requestStyle: RequestStyle;
	readonly #promptBuilder: AgentPromptBuilder;
	readonly #writer = new BodyWriter();
	#reasoningSample: Completion | undefined;
	/** Set if the server excludes cached tokens from its prompt token count. */
	#bypassesCache = false;

	constructor(
		readonly context: StepContext,
		readonly plainBuilder: PromptBuilder,
		readonly agent: AgentProfile,
		isAfterRejection: boolean,
	) {
		this.requestStyle = {
			isAfterRejection,
			buildReasoningFields: text => buildReasoningLike(this.#reasoningSample, text),
		};
		this.#promptBuilder = createAgentPromptBuilder(plainBuilder, agent, zeroOverheads, this.requestStyle);
	}

	async measure(): Promise<Pick<AgentCalibration, 'overheads' | 'isPrefixCounted'>> {
		const estimatedOverheads = estimateOverheads(this.agent, this.requestStyle.isAfterRejection);
		const turnOverheads = await this.#measureTurns();
		const fullPrefixTokens = await this.#measureOverhead(
			this.#appendFiller(this.#promptBuilder.createPrefixSegment('full')),
		);
		// Without growing counts, a minimal prompt shows whether the server truncates or reports a constant.
		await (turnOverheads ? this.#auditToolRendering() : this.#sendProbe({messages: [{role: 'user', content: 'Hi'}]}));
		const {window} = this.context.session.server;
		const estimatedFullTokens = Math.max(
			estimatedOverheads.prefixTokens.full,
			fullPrefixTokens === 'over_window' ? (window ?? 0) : 0,
		);
		const isPrefixCounted = typeof fullPrefixTokens === 'number';
		const overheads = turnOverheads ?? estimatedOverheads;
		return {
			overheads: {
				...overheads,
				prefixTokens: {...overheads.prefixTokens, full: isPrefixCounted ? fullPrefixTokens : estimatedFullTokens},
			},
			isPrefixCounted,
		};
	}

	/**
	 * The calibration takes every count as true, so it would hide a server that drops the tools. They must add tokens
	 * to a prompt.
	 */
	async #auditToolRendering(): Promise<void> {
		const {session} = this.context;
		const {protocol, tools, buildInitialMessages} = openSession(this.agent, {
			nonce: generateNonce(),
			tokens: 0,
			afterRefusal: this.requestStyle.isAfterRejection,
		});
		const messages = buildInitialMessages('Hi');
		const {usage} = await this.#sendProbe({messages});
		const minTokens = (usage.prompt ?? 0) + computeMinTokens({messages: [], tools});
		const reply = await this.#sendProbe({messages, tools});
		session.audit.tokenCounts.compareCount(session.getUsageSemantics(protocol), reply, minTokens);
	}

	#sendProbe(prompt: Conversation): Promise<Completion> {
		const {session, signal, warmUp} = this.context;
		const options = {protocol: getAgentProtocol(this.agent), maxTokens: 1, allowEmpty: true, signal};
		return warmUp(session.sendRequest(prompt, options), 'sizing the prompts');
	}

	#appendFiller = (previous: PromptSegment, tokens = sampleTokens.shortText) =>
		this.#promptBuilder.appendFiller(previous, 'user', tokens);

	async #measureTurns(): Promise<TokenOverheads | null> {
		const promptBuilder = this.#promptBuilder;
		const basePrompt = this.#appendFiller(promptBuilder.createPrefixSegment('least'));
		// All assistant messages use the same texts, so their sizing errors cancel out and are not mistaken for a template
		// rewrite.
		const reasoningMessage = promptBuilder.buildScriptedReasoning(basePrompt, sampleTokens.reasoning);
		const userText = this.plainBuilder.appendFiller(basePrompt, 'user', sampleTokens.shortText).getText();
		const appendReasoningTurn = (previous: PromptSegment, endsWork: boolean) =>
			promptBuilder.appendText(
				promptBuilder.reply(previous, reasoningMessage, {endsWork}),
				'user',
				userText,
				sampleTokens.shortText,
			);
		const reasoningCall = appendReasoningTurn(basePrompt, false);
		const prompts = [
			basePrompt,
			promptBuilder.appendText(basePrompt, 'user', userText, sampleTokens.shortText),
			this.#appendFiller(basePrompt, sampleTokens.longText),
			reasoningCall,
			appendReasoningTurn(basePrompt, true),
			appendReasoningTurn(reasoningCall, true),
		];
		const measuredOverheads: number[] = [];
		for (const prompt of prompts) {
			const overhead = await this.#measureOverhead(prompt);
			if (typeof overhead !== 'number') return null;
			measuredOverheads.push(overhead);
		}
		const [baseOverhead = 0, call = 0, longCall = 0, withReasoning = 0, userTurn = 0, userTurnAfterCall = 0] =
			measuredOverheads;
		if (call <= baseOverhead) {
			if (this.#bypassesCache) return null;
			this.#bypassesCache = true;
			return this.#measureTurns();
		}

		const isRendered = withReasoning - call > -sampleTokens.reasoning / 2;
		const droppedTokens = withReasoning - baseOverhead - (userTurnAfterCall - userTurn);
		const dropsReasoning = isRendered && droppedTokens > sampleTokens.reasoning / 2;
		const scaling = (longCall - call) / (sampleTokens.longText - sampleTokens.shortText);
		return {
			prefixTokens: {full: baseOverhead, least: baseOverhead},
			call: call - baseOverhead,
			userTurn: userTurn - baseOverhead + (isRendered && !dropsReasoning ? 0 : sampleTokens.reasoning),
			reasoningWrapperTokens: isRendered ? withReasoning - call : null,
			dropsReasoning,
			droppedTokensPerCall: droppedTokens - (dropsReasoning ? sampleTokens.reasoning : 0),
			resultScale: scaling > minScalingRatio ? 1 + scaling : 1,
		};
	}

	/** Returns the server's prompt token count minus the filler tokens of `prompt`. */
	async #measureOverhead(prompt: PromptSegment): Promise<number | 'over_window' | null> {
		const {context} = this;
		const {session, signal, clock} = context;
		const promptInput = {passage: prompt, writer: this.#writer, cold: this.#bypassesCache};
		const generationOptions = {maxTokens: 1, allowEmpty: true, keepText: true, signal};
		const attempts: Completion[] = [];
		for (let attempt = 1; !signal.aborted; attempt++) {
			const reply = await context.warmUp(session.sendRequest(promptInput, generationOptions), 'sizing the prompts');
			attempts.push(reply);
			if (reply.hasReasoning) this.#reasoningSample ??= reply;
			if (reply.usage.prompt !== null) return reply.usage.prompt - prompt.tokens;
			const errorCode = classifyFailure(reply);
			if (errorCode === 'over_window') return errorCode;
			const isRejection = errorCode !== 'pool_full' && rejectionStatuses.includes(reply.status ?? 0);
			if (isRejection && (reply.status !== 500 || attempt === maxAttempts))
				throw new AgentRejectedError({
					prompt,
					status: reply.status,
					reason: getRejectionReason(reply, session),
					attempts,
				});
			if (errorCode === null || errorCode === 'timeout' || attempt === maxAttempts) break;
			await waitForRetryAfter(reply, context);
			await sleep(clock, 0.05 * attempt, signal);
		}
		return null;
	}
}

async function calibrateOnce(
	context: StepContext,
	plainBuilder: PromptBuilder,
	agent: AgentProfile,
	isAfterRejection: boolean,
): Promise<AgentCalibration> {
	const calibrator = new AgentCalibrator(context, plainBuilder, agent, isAfterRejection);
	const measurement = await calibrator.measure().then(
		measured => ({...measured, rejection: null}),
		error => {
			if (!(error instanceof AgentRejectedError)) throw error;
			return {overheads: estimateOverheads(agent), isPrefixCounted: false, rejection: error.rejection};
		},
	);
	return {
		...measurement,
		workaroundReason: null,
		promptBuilder: createAgentPromptBuilder(plainBuilder, agent, measurement.overheads, calibrator.requestStyle),
	};
}

export async function calibrateAgent(
	context: StepContext,
	plainBuilder: PromptBuilder,
	agent: AgentProfile,
): Promise<AgentCalibration> {
	const defaultCalibration = await calibrateOnce(context, plainBuilder, agent, false);
	if (!defaultCalibration.rejection || !agent.hasRejectionWorkaround) return defaultCalibration;
	const workaroundCalibration = await calibrateOnce(context, plainBuilder, agent, true);
	if (workaroundCalibration.rejection) return defaultCalibration;
	// The workaround explains the acceptance only if the default prompt is still rejected.
	const repeatedCalibration = await calibrateOnce(context, plainBuilder, agent, false);
	if (!repeatedCalibration.rejection) return repeatedCalibration;
	const {attempts, reason} = defaultCalibration.rejection;
	context.session.audit.markExpected([...attempts, ...repeatedCalibration.rejection.attempts]);
	return {...workaroundCalibration, workaroundReason: reason};
}
