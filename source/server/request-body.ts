import {type BodyWriter, getRequestTemplate} from '../api/protocols/body-writer.ts';
import {chatProtocol} from '../api/protocols/chat.ts';
import {
	type Conversation,
	type JsonFields,
	mergeSystemIntoNextMessage,
	type ToolDefinition,
} from '../api/protocols/conversation.ts';
import type {CompletionRequestOptions} from '../api/protocols/generate.ts';
import {type Protocol, writeConversation, writeTools} from '../api/protocols/protocol.ts';
import type {Engine} from '../engines/engine.ts';
import type {PromptSegment} from '../prompts/prompt-builder.ts';
import {mergeFields, omitDroppedFields, systemRoleMarker} from './optional-fields.ts';

/** A long prompt that `writer` serializes incrementally. `cold` replaces its nonce, so that no prefix is cached. */
type SegmentedPrompt = {
	passage: PromptSegment;
	writer: BodyWriter;
	cold?: boolean;
	tools?: ToolDefinition[] | undefined;
};

/** For the text completions endpoint: text or token IDs, plus any other request fields. */
export type PlainPrompt = JsonFields & {prompt: string | number[]};

export type RequestPrompt = Conversation | SegmentedPrompt | PlainPrompt;

export const isPlainPrompt = (prompt: RequestPrompt): prompt is PlainPrompt => 'prompt' in prompt;

/** Options for sending a prompt. `protocol` and `headers` are inherited from `CompletionRequestOptions`. */
export type GenerationOptions = Omit<CompletionRequestOptions, 'stream' | 'timeout_s' | 'reset' | 'hitsLeftOut'> & {
	/** Idle timeout in seconds, applied if it is shorter than the run's timeout. */
	idleTimeout_s?: number | undefined;
	maxTokens: number;
	/** Force generation up to `maxTokens`, if the server supports that. */
	forced?: boolean;
	/** Enables or disables reasoning, on Chat Completions only. Defaults to the model's behaviour. */
	thinking?: boolean | undefined;
	/** True by default. */
	stream?: boolean;
	/** Additional body fields, which are never dropped. A null value removes a field, such as the output limit. */
	fields?: JsonFields | undefined;
	/** Query string appended to the path, including the question mark. */
	query?: string | undefined;
	/** Send the request as another client would: without optional fields or server-specific adjustments. */
	verbatim?: boolean | undefined;
};

/** One request to one model, before the dropped fields are removed. */
export type RequestSpec = {
	engine: Engine;
	model: string;
	protocol: Protocol;
	prompt: RequestPrompt;
	options: GenerationOptions;
};

export const getPromptRequestTemplate = (prompt: RequestPrompt) =>
	!isPlainPrompt(prompt) && 'passage' in prompt ? getRequestTemplate(prompt.passage) : undefined;

/**
 * Applies a coding agent's API, headers, fields and tools to its prompt, and leaves reasoning to the agent's fields.
 */
export function applyRequestTemplate(
	prompt: RequestPrompt,
	options: GenerationOptions,
): {prompt: RequestPrompt; options: GenerationOptions} {
	const template = getPromptRequestTemplate(prompt);
	if (!template) return {prompt, options};
	const {tools, fields, ...routing} = template;
	// Some servers ignore the newer name of the output limit, so both names are sent.
	const newName = routing.protocol.renamedField?.newName;
	const outputLimitField = newName && fields?.[newName] ? {[newName]: options.maxTokens} : {};
	return {
		prompt: {...prompt, tools},
		options: {
			...options,
			...routing,
			thinking: undefined,
			allowEmptyFromTokens: options.maxTokens,
			fields: {...fields, ...outputLimitField},
		},
	};
}

/** Builds the optional fields that improve the measurement but are not required. */
export function buildOptionalFields({engine, protocol, prompt, options}: RequestSpec): JsonFields {
	const {stream = true, forced, thinking, maxTokens, verbatim} = options;
	if (verbatim) return {};
	if (protocol !== chatProtocol) return {temperature: 0, ...(forced && engine.forceOutput?.[protocol.id]?.(maxTokens))};
	const {fields} = engine;
	return {
		temperature: 0,
		...(stream && fields.streamed),
		...(forced && fields.forced),
		...(thinking !== undefined && !isPlainPrompt(prompt) && fields.thinking(thinking)),
	};
}

/** The user's `extraBody` overrides all other fields. */
export function writeBody(spec: RequestSpec, droppedFields: string[], extraBody: JsonFields): Buffer | string {
	const {model, protocol, prompt, options} = spec;
	const {stream = true, maxTokens, fields = {}} = options;
	const settings = {...protocol.writeSettings({model, maxTokens, stream}), ...buildOptionalFields(spec)};
	const buildFields = (promptFields: JsonFields) =>
		mergeFields(
			mergeFields(omitDroppedFields(protocol, {...settings, ...promptFields}, droppedFields), fields),
			extraBody,
		);

	if (isPlainPrompt(prompt)) return JSON.stringify(buildFields(prompt));
	if ('passage' in prompt) {
		const {passage: segment, writer, cold, tools} = prompt;
		return writer.write(segment, buildFields(writeTools(protocol, tools)), {cold, protocol});
	}
	const conversation = droppedFields.includes(systemRoleMarker) ? mergeSystemIntoNextMessage(prompt) : prompt;
	return JSON.stringify(buildFields(writeConversation(protocol, conversation)));
}
