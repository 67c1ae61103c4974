import {type Ablation, listAblations} from '../../agents/ablations.ts';
import type {AgentProfile} from '../../agents/agent.ts';
import {computeOutputLimit} from '../../agents/endpoint-config.ts';
import type {AgentRequest} from '../../agents/session.ts';
import {redactPath} from '../../api/http/path-secrets.ts';
import {unsupportedApiStatuses} from '../../api/protocols/api-paths.ts';
import {isOverContextLength} from '../../api/protocols/error-classification.ts';
import {formatCount} from '../../base/format.ts';
import type {AgentCheckContext} from './check-context.ts';
import {buildMinimalRequest, convertToChatRequest} from './control-requests.ts';
import {combineFixes, getFixForRequestPart} from './fixes.ts';
import {type AgentCheckOutcome, createFailedOutcome, createUndecidedOutcome} from './outcome.ts';
import {type AgentExchange, isTransientFailure, withOutputLimit} from './sender.ts';

/** `rejectedPart` is the request part that the server rejects, if a single part could be identified. */
export type RejectionDiagnosis = {outcome: AgentCheckOutcome; rejectedPart?: Ablation};

const authErrorStatuses = [401, 403];

/**
 * Narrowest ablation first, since the smallest change that is accepted identifies the cause best: if a message is
 * accepted under another role, the role is the cause.
 */
const ablationOrder: Ablation['kind'][] = ['role', 'message', 'reasoning', 'field', 'tool_type', 'tool', 'tools'];

async function findRejectedPart({sender}: AgentCheckContext, request: AgentRequest): Promise<Ablation | undefined> {
	const ablations = listAblations(request);
	for (const ablation of ablationOrder.flatMap(kind => ablations.filter(candidate => candidate.kind === kind))) {
		const {isAccepted, reply} = await sender.countTokens(ablation.request, 0);
		if (isAccepted) return ablation;
		if (isTransientFailure(reply)) break;
	}
	return undefined;
}

/** Determines why a request with a short output limit was not accepted. */
export async function diagnoseRejection(
	context: AgentCheckContext,
	exchange: AgentExchange,
): Promise<RejectionDiagnosis> {
	const {sender, named} = context;
	const {request, reply} = exchange;
	const {protocol} = request;
	const path = redactPath(context.session.http.address.api) + protocol.path;
	const status = reply.status ?? 0;
	if ([...unsupportedApiStatuses, ...authErrorStatuses].includes(status)) sender.markExpected(reply);
	if (unsupportedApiStatuses.includes(status)) {
		const fix = `Upgrade the server, put a proxy that translates in front of it, or let the proxy that is there pass ${path} on.`;
		return {outcome: createFailedOutcome(`the server has no ${path}`, fix)};
	}
	if (authErrorStatuses.includes(status))
		return {outcome: createFailedOutcome(`${path} rejects the key (${reply.error})`, null)};
	if (isOverContextLength(reply))
		return {outcome: createUndecidedOutcome('its prompt does not fit the context length')};
	if (reply.outcome === 'timeout') return {outcome: createUndecidedOutcome(`${path} timed out`)};
	if (isTransientFailure(reply)) return {outcome: createUndecidedOutcome(`a request failed (${reply.error})`)};

	const rejectedPart = await findRejectedPart(context, request);
	if (!rejectedPart && status < 500) {
		// A rejection with no known cause is a failure for a client that the user selected, and a probe result otherwise.
		if (!named) await sender.confirmCause(exchange, convertToChatRequest(buildMinimalRequest(request)));
		return {outcome: createFailedOutcome(`the server rejects its request (${reply.error})`, null)};
	}
	if (!rejectedPart || !(await sender.confirmCause(exchange, rejectedPart.request)))
		return {outcome: createUndecidedOutcome(`a request failed (${reply.error})`)};
	return {
		outcome: createFailedOutcome(
			`the server rejects ${rejectedPart.label} (${reply.error})`,
			getFixForRequestPart(context, rejectedPart),
		),
		rejectedPart,
	};
}

function formatLowerLimitFix(
	{remediations: {output_limit}}: AgentProfile,
	contextLength: number | null,
): string | undefined {
	const suggestion = contextLength ? ` Try ${computeOutputLimit(contextLength)}.` : '';
	return (
		output_limit &&
		`${output_limit}${suggestion} This check always sends the default limit, so try the client itself then.`
	);
}

/**
 * Resends a request that was accepted with a short output limit, now with the agent's real limit. Some servers require
 * the prompt plus the whole limit to fit the context length, so for a prompt truncated by `truncatedTokens` the limit
 * is raised by that amount. Returns null if the request is accepted.
 */
export async function checkOutputLimit(
	{agent, named, session, advice, sender}: AgentCheckContext,
	request: AgentRequest,
	{promptTokens, truncatedTokens}: {promptTokens: number; truncatedTokens: number},
): Promise<AgentCheckOutcome | null> {
	const outputLimit = agent.maxTokens;
	const realLimitExchange = await sender.probeAcceptance(request);
	const isCausedByLimit = async ({reply}: AgentExchange) =>
		isOverContextLength(reply) || (!isTransientFailure(reply) && sender.confirmCause(realLimitExchange, request));
	if (!realLimitExchange.isAccepted && !(await isCausedByLimit(realLimitExchange)))
		return createUndecidedOutcome(`a request failed (${realLimitExchange.reply.error})`);
	if (outputLimit === null)
		return realLimitExchange.isAccepted
			? null
			: createFailedOutcome(
					`the server rejects a request with no output limit (${realLimitExchange.reply.error})`,
					null,
				);

	const {window} = session.server;
	const overflowOutcome = createFailedOutcome(
		`its output limit of ${formatCount(outputLimit)} does not fit the context length`,
		combineFixes(
			`${advice.growWindow}.`,
			named ? formatLowerLimitFix(agent, window) : "Lower the client's output limit.",
		),
	);
	if (!realLimitExchange.isAccepted) {
		if (isOverContextLength(realLimitExchange.reply)) return overflowOutcome;
		const detail = `the server rejects its output limit of ${formatCount(outputLimit)} tokens (${realLimitExchange.reply.error})`;
		return createFailedOutcome(detail, agent.remediations.output_limit ?? null);
	}
	if (truncatedTokens <= 0 || window === null || promptTokens + truncatedTokens + outputLimit <= window) return null;
	const fullSizeExchange = await sender.probeAcceptance(withOutputLimit(request, outputLimit + truncatedTokens));
	return !fullSizeExchange.isAccepted && isOverContextLength(fullSizeExchange.reply) ? overflowOutcome : null;
}
