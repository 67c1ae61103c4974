/**
 * Determines the cause of a cache miss from the request's changes, the rendered prompts and the server's cached token
 * count.
 */

import {billingLinePrefix} from '../../api/protocols/billing-line.ts';
import {
	estimateReusablePrefixTokens,
	estimateReusableTokens,
	findHistoryChanges,
	findPrefixChanges,
	findResponseChange,
	hasSimilarPrefix,
	type PromptChange,
	type ReusableTokens,
} from './changes.ts';
import {hasSummaryInstructions, isFirstMessageRestored} from './compaction.ts';
import {createDiagnosis, type MissDiagnosis} from './diagnosis.ts';
import {hasSamePrefix} from './fingerprint.ts';
import type {ObservedServerBehavior} from './observed-behavior.ts';
import {
	diagnoseServerMiss,
	isAtCheckpoint,
	isAtPromptCheckpoint,
	isCacheNeverHit,
	isEvictionPossible,
	type ServerMissContext,
} from './server-causes.ts';
import {
	createReasoningRemovedDiagnosis,
	diagnoseRenderedRewrite,
	estimateAddedTokens,
	estimateTokensBeforeReasoning,
	inferRewrite,
	isDivergenceNearText,
	isReasoningRemoved,
	type RenderedDivergence,
} from './template.ts';
import type {TurnPair} from './turn-pair.ts';

export type DiagnosisContext = ServerMissContext & {
	behavior: ObservedServerBehavior;
	pair: TurnPair;
	/** True if the later request starts a conversation, so the earlier request belongs to another one. */
	isFirstRequest: boolean;
	/** `isCompacted`: the later request's history is a new summary. `followsCompaction`: the earlier request's was. */
	isCompacted: boolean;
	followsCompaction: boolean;
	/** Null if the server does not report cached tokens. */
	cachedTokens: number | null;
	/** A loss of up to this many tokens is ignored. */
	tolerance: number;
	isCacheReportedOff: boolean;
	/** True if the server may render tool call arguments verbatim. */
	isWhitespaceSignificant: boolean;
	renderPrompts(): Promise<RenderedDivergence | null>;
};

export type DiagnosedLoss = MissDiagnosis & {tokens: number; estimated: boolean};

/** If the cache hit ends at least this many tokens before the divergence point, the divergence did not end it. */
const minShortfallTokens = 256;
/**
 * Even when configured optimally, llama.cpp saves checkpoints one 512-token batch apart. Rolling back this far is
 * attributed to the change itself.
 */
const minCheckpointSpacingTokens = 520;
/** A smaller prompt prefix, such as a title request's, is not expected to stay cached between conversations. */
const minPrefixTokens = 1024;
/** The size of the last response is an estimate, so a smaller loss within it is not reported. */
const minResponseLossTokens = 64;
/** llama.cpp saves no checkpoint within this many tokens of the previous one, so a short turn has no checkpoint. */
const minCheckpointGap = 64;

/** Diagnoses a miss that the server caused, and updates `behavior.missHistory`. */
function recordServerMiss(context: DiagnosisContext, cachedTokens: number, isBranch: boolean): MissDiagnosis {
	const {pair, behavior} = context;
	const {diagnosis, nextHistory} = diagnoseServerMiss({pair, cachedTokens, isBranch}, context, behavior.missHistory);
	behavior.missHistory = nextHistory;
	return diagnosis;
}

function computeCompactionLoss(
	{pair, cachedTokens, tolerance}: DiagnosisContext,
	subcause: 'summary_request' | null,
): DiagnosedLoss | null {
	const {promptTokens, prompt} = pair.later;
	const isCounted = cachedTokens !== null && promptTokens !== null;
	const tokens = isCounted ? promptTokens - cachedTokens : pair.estimateTokens(prompt.historySize);
	const location = subcause === null ? pair.formatLocation(prompt.history[pair.sharedSegmentCount]) : 'tools[0]';
	return tokens > tolerance
		? {...createDiagnosis('compaction', subcause), where: location, tokens, estimated: !isCounted}
		: null;
}

/** Reasoning that the template removed was not recomputed; only the tokens between and after it were. */
const computeLossExcludingReasoning = ({pair, tolerance}: DiagnosisContext, commonTokens: number) =>
	Math.max(tolerance, (pair.later.promptTokens ?? Infinity) - commonTokens - estimateAddedTokens(pair));

/** Loss within the resent response, for a request whose cache hit covers the entire previous prompt. */
function computeResponseLoss({
	pair,
	cachedTokens,
	tolerance,
	isWhitespaceSignificant,
}: DiagnosisContext): DiagnosedLoss | null {
	const change = findResponseChange(pair, isWhitespaceSignificant && cachedTokens !== null);
	if (!change) return null;
	const responseEnd = pair.earlierTokens + (pair.earlier.outputTokens ?? change.tokens);
	const promptEnd = pair.later.promptTokens ?? responseEnd;
	const tokens =
		cachedTokens === null
			? change.tokens
			: Math.min(change.tokens, responseEnd - cachedTokens, promptEnd - cachedTokens);
	return tokens > Math.max(tolerance, minResponseLossTokens) ? {...change, tokens, estimated: true} : null;
}

/** Finds the first change that can have ended the cache hit. The server ignored any earlier change. */
function findEffectiveChange(
	context: DiagnosisContext,
	rendered: RenderedDivergence | null,
	divergenceToken: number | null,
): PromptChange | undefined {
	const {pair, behavior, cachedTokens, tolerance} = context;
	const changes = [...findPrefixChanges(pair), ...(context.isFirstRequest ? [] : findHistoryChanges(pair))];
	const divergesAtBillingLine = rendered && isDivergenceNearText(rendered, billingLinePrefix);
	if (divergesAtBillingLine !== null && changes[0]?.sign === 'billing_line') {
		if (divergesAtBillingLine || changes.length === 1) behavior.ignoresBillingLine = !divergesAtBillingLine;
	}
	return changes.find(change => {
		if (change.sign === 'billing_line' && (behavior.ignoresBillingLine || divergesAtBillingLine === false))
			return false;
		if (divergenceToken !== null && divergenceToken < change.minTokensBefore - tolerance) return false;
		return (divergenceToken ?? cachedTokens ?? 0) <= change.maxTokensBefore + tolerance;
	});
}

/** The prompts diverge at `commonTokens`. Diagnoses any loss beyond what that divergence explains. */
function diagnoseLossBeforeDivergence(
	context: DiagnosisContext,
	cachedTokens: number,
	reusable: number,
	commonTokens: number,
	isExact: boolean,
) {
	const shortfall = commonTokens - cachedTokens;
	const allowedShortfall = context.checkpointOffsets.length > 0 ? minCheckpointSpacingTokens : minShortfallTokens;
	if (shortfall <= Math.max(context.tolerance, allowedShortfall) || !context.hasCache) return null;
	const {pair} = context;
	if (
		isAtCheckpoint(cachedTokens, context, context.behavior.missHistory) ||
		isAtPromptCheckpoint(pair, cachedTokens, context)
	)
		return createDiagnosis('checkpoint');
	// llama.cpp assigns a prompt that diverges early to another slot, where only the template's first tokens are cached.
	if (!isEvictionPossible(context))
		return isExact && cachedTokens > minShortfallTokens ? createDiagnosis('checkpoint') : null;
	return shortfall > reusable - commonTokens ? recordServerMiss(context, cachedTokens, true) : null;
}

/** For a server that reports no cached tokens: identifies a change and counts the tokens after it as lost. */
async function estimateLoss(context: DiagnosisContext, reusable: ReusableTokens): Promise<DiagnosedLoss | null> {
	const {pair, tolerance, isFirstRequest} = context;
	const suspectedChange = findEffectiveChange(context, null, null);
	const isReasoningMissing = !isFirstRequest && isReasoningRemoved(pair) === true;
	if (!suspectedChange && !isReasoningMissing) return isFirstRequest ? null : computeResponseLoss(context);
	const rendered = await context.renderPrompts();
	const divergenceToken = rendered && Math.round(rendered.sharedFraction * pair.earlierTokens);
	const change = findEffectiveChange(context, rendered, divergenceToken);
	if (!rendered && !change && !isReasoningMissing) return null;
	const commonTokens = divergenceToken ?? change?.estimatedTokensBefore ?? estimateTokensBeforeReasoning(pair);
	const tokens = reusable.tokens - commonTokens;
	if (tokens <= tolerance + reusable.uncertainty) return null;
	if (change) return {...change, tokens, estimated: true};
	const rewrite = rendered ? diagnoseRenderedRewrite(pair, rendered) : createReasoningRemovedDiagnosis(pair);
	return {...rewrite, tokens: Math.min(tokens, computeLossExcludingReasoning(context, commonTokens)), estimated: true};
}

async function diagnoseCause(
	context: DiagnosisContext,
	cachedTokens: number,
	reusable: ReusableTokens,
): Promise<MissDiagnosis> {
	const {pair, behavior, tolerance} = context;
	if (cachedTokens === 0 && (context.isCacheReportedOff || isCacheNeverHit(context, context.behavior.missHistory)))
		return createDiagnosis('cache_off');
	const rendered = await context.renderPrompts();
	const divergenceToken = rendered && Math.round(rendered.sharedFraction * pair.earlierTokens);
	const change = findEffectiveChange(context, rendered, divergenceToken);

	const isBranch = context.isFirstRequest || pair.sharedSegmentCount < pair.earlier.prompt.history.length;
	let divergenceDiagnosis: MissDiagnosis | undefined = change;
	if (rendered && divergenceToken !== null) {
		const divergesEarly =
			reusable.tokens - divergenceToken > (change ? 0 : reusable.uncertainty + tolerance - context.blockSize);
		if (!divergesEarly) return recordServerMiss(context, cachedTokens, isBranch);
		divergenceDiagnosis ??= diagnoseRenderedRewrite(pair, rendered);
		if (divergenceDiagnosis.cause === 'template_rewrote' && divergenceDiagnosis.sign)
			behavior.templateRewrites.add(divergenceDiagnosis.sign);
	}
	if (!divergenceDiagnosis) {
		const suspectedRewrite = context.isFirstRequest
			? null
			: inferRewrite(pair, cachedTokens, behavior.templateRewrites);
		if (suspectedRewrite && context.hasCache)
			return suspectedRewrite.isCertain ? suspectedRewrite.diagnosis : createDiagnosis('unknown');
		return recordServerMiss(context, cachedTokens, isBranch);
	}
	const commonTokens = divergenceToken ?? change?.minTokensBefore ?? 0;
	const serverDiagnosis = diagnoseLossBeforeDivergence(
		context,
		cachedTokens,
		reusable.tokens,
		commonTokens,
		divergenceToken !== null,
	);
	// A checkpoint causes a loss only because the prompts diverge, so the diagnosis retains the location and subcause of
	// the divergence.
	if (serverDiagnosis?.cause === 'checkpoint') return {...divergenceDiagnosis, cause: 'checkpoint'};
	return serverDiagnosis ?? divergenceDiagnosis;
}

/** The prefix size is an estimate, so a small loss within it counts only if the rendered prompts confirm it. */
async function computeSmallPrefixLoss(
	context: DiagnosisContext,
	cachedTokens: number,
	maxTokens: number,
): Promise<DiagnosedLoss | null> {
	const {tolerance} = context;
	const getLostTokens = (change: PromptChange | undefined) => Math.min(maxTokens, change?.systemTokensAfter ?? 0);
	const minTokens = Math.max(tolerance, minShortfallTokens);
	if (getLostTokens(findEffectiveChange(context, null, null)) <= minTokens) return null;
	const rendered = await context.renderPrompts();
	if (!rendered || rendered.token === null || cachedTokens > rendered.token) return null;
	const change = findEffectiveChange(context, rendered, rendered.token);
	return change && getLostTokens(change) > minTokens
		? {...change, tokens: getLostTokens(change), estimated: true}
		: null;
}

async function diagnoseFirstRequest(context: DiagnosisContext): Promise<DiagnosedLoss | null> {
	const {pair, cachedTokens, tolerance} = context;
	const reusable = estimateReusablePrefixTokens(pair);
	const tokens = reusable.tokens - (cachedTokens ?? 0);
	if (tokens <= tolerance) return null;
	if (hasSamePrefix(pair.earlier.prompt, pair.later.prompt)) {
		const isMostlyCached = tokens < reusable.tokens / 2;
		if (isMostlyCached || reusable.tokens < minPrefixTokens) return null;
	} else if (!hasSimilarPrefix(pair)) return null;
	if (cachedTokens === null) return estimateLoss(context, reusable);
	if (tokens <= tolerance + reusable.uncertainty) return computeSmallPrefixLoss(context, cachedTokens, tokens);
	return {...(await diagnoseCause(context, cachedTokens, reusable)), tokens, estimated: true};
}

async function diagnoseLaterRequest(context: DiagnosisContext): Promise<DiagnosedLoss | null> {
	const {pair, cachedTokens, tolerance} = context;
	if (pair.later.isSummaryRequest) return computeCompactionLoss(context, 'summary_request');
	if (context.isCompacted || (context.followsCompaction && isFirstMessageRestored(pair))) {
		return computeCompactionLoss(context, null);
	}
	const reusable = estimateReusableTokens(pair);
	if (cachedTokens === null) return estimateLoss(context, reusable);
	const tokens = reusable.tokens - cachedTokens;
	const isAtLastCheckpoint =
		tokens <= tolerance + minCheckpointGap && isAtPromptCheckpoint(pair, cachedTokens, context);
	if (tokens <= tolerance + reusable.uncertainty || isAtLastCheckpoint) return computeResponseLoss(context);
	const diagnosis = await diagnoseCause(context, cachedTokens, reusable);
	// llama.cpp places the summarization instructions before the last tool result, which it then recomputes.
	const isSummaryRequest = diagnosis.cause === 'template_rewrote' && !diagnosis.sign && hasSummaryInstructions(pair);
	if (isSummaryRequest) return computeCompactionLoss(context, null);
	if (diagnosis.sign !== 'reasoning_removed')
		return {...diagnosis, tokens, estimated: reusable.uncertainty > tolerance};
	return {
		...diagnosis,
		tokens: Math.min(tokens, computeLossExcludingReasoning(context, cachedTokens)),
		estimated: true,
	};
}

/** Returns null if every cacheable token of the request was a cache hit. */
export const diagnoseMiss = (context: DiagnosisContext): Promise<DiagnosedLoss | null> =>
	context.isFirstRequest ? diagnoseFirstRequest(context) : diagnoseLaterRequest(context);
