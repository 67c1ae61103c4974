import {type Ablation, listAblations} from '../../agents/ablations.ts';
import type {AgentRequest} from '../../agents/session.ts';
import {
	type FunctionTool,
	getMessageParts,
	type Message,
	type ToolDefinition,
} from '../../api/protocols/conversation.ts';
import {formatList} from '../../base/format-list.ts';
import type {AgentCheckContext} from './check-context.ts';
import {getFixForRequestPart} from './fixes.ts';
import {type AgentCheckOutcome, createFailedOutcome, createPassedOutcome, createUndecidedOutcome} from './outcome.ts';

const appendedText = ' Keep every answer short, and say which files you have changed.';

const renderToolsFix = 'Use a chat template that renders tools.';

function appendText(message: Message): Message {
	if (typeof message.content === 'string') return {...message, content: message.content + appendedText};
	const parts = getMessageParts(message);
	const lastPart = parts.at(-1);
	return lastPart?.type === 'text'
		? {...message, content: parts.with(-1, {...lastPart, text: lastPart.text + appendedText})}
		: message;
}

/** A tool with `defer_loading` is intentionally excluded from the prompt. */
const isRenderedTool = (tool: ToolDefinition | undefined): tool is FunctionTool =>
	tool?.type === 'function' && !tool.extra?.defer_loading;

/**
 * Builds one variant of `request` per part, differing only in that part. An unchanged prompt token count means that the
 * server drops the part.
 */
function buildRequestVariants(request: AgentRequest, testsEachTool: boolean): Ablation[] {
	const {messages, tools = []} = request.conversation;
	// A server that caps the number of tools drops the last one, and a chat template may skip a tool without a schema.
	const isLikelyDropped = (tool: FunctionTool) =>
		tool === tools.findLast(isRenderedTool) || tool.parameters === undefined;
	return listAblations(request).flatMap(ablation => {
		const {kind, index = 0} = ablation;
		if (kind === 'message') {
			// Lengthen the message instead of removing it: removal would shift the next message to its index, where a chat
			// template may treat it differently.
			const changedMessages = messages.map((message, messageIndex) =>
				messageIndex === index ? appendText(message) : message,
			);
			return {...ablation, request: {...request, conversation: {messages: changedMessages, tools}}};
		}
		const tool = tools[index];
		if (kind === 'tool') return isRenderedTool(tool) && (testsEachTool || isLikelyDropped(tool)) ? ablation : [];
		return kind === 'tool_type' || kind === 'tools' ? ablation : [];
	});
}

/**
 * Checks whether the server drops parts of `request`, which should be a first request with minimal text because it is
 * sent once per part.
 */
export async function checkDroppedParts(
	context: AgentCheckContext,
	request: AgentRequest,
	{isConcurrent, testsEachTool}: {isConcurrent: boolean; testsEachTool: boolean},
): Promise<AgentCheckOutcome & {lacksAllTools?: boolean}> {
	const countPromptTokens = async (variantRequest: AgentRequest) =>
		(await context.sender.countTokens(variantRequest)).reply.usage.prompt;
	const baselineTokens = await countPromptTokens(request);
	if (baselineTokens === null) return createUndecidedOutcome('the server did not count a prompt');
	const variants = buildRequestVariants(request, testsEachTool);
	const variantTokenCounts: (number | null)[] = [];
	if (isConcurrent)
		variantTokenCounts.push(...(await Promise.all(variants.map(variant => countPromptTokens(variant.request)))));
	else for (const variant of variants) variantTokenCounts.push(await countPromptTokens(variant.request));

	const droppedVariants = variants.filter((_, variantIndex) => variantTokenCounts[variantIndex] === baselineTokens);
	if (droppedVariants.length === 0) {
		return variantTokenCounts.includes(null)
			? createUndecidedOutcome('the server did not count every prompt')
			: createPassedOutcome('its system messages and its tools add to the prompt');
	}
	const lacksAllTools = droppedVariants.some(({kind}) => kind === 'tools');
	const droppedParts = lacksAllTools
		? droppedVariants.filter(({kind}) => kind === 'message' || kind === 'tools')
		: droppedVariants;
	const toolTypes = droppedParts.filter(({kind}) => kind === 'tool_type').map(({name}) => name);
	const labels = [
		...new Set(droppedParts.filter(({kind}) => kind !== 'tool_type').map(({label}) => label)),
		...(toolTypes.length > 0 ? [`its ${formatList(toolTypes)} tools`] : []),
	];
	const fixes = new Set(
		droppedParts.flatMap(part =>
			part.kind === 'tools' ? renderToolsFix : (getFixForRequestPart(context, part) ?? []),
		),
	);
	return {
		...createFailedOutcome(`the server drops ${formatList(labels)}`, [...fixes].join(' ') || null),
		lacksAllTools,
	};
}
