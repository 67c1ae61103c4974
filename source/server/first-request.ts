import type {Completion} from '../api/protocols/completion.ts';
import type {Conversation} from '../api/protocols/conversation.ts';
import {sleep} from '../base/clock.ts';
import {UserError} from '../base/errors.ts';
import {generateNonce} from '../prompts/nonce.ts';
import {toolDefinitions} from '../prompts/tool-output.ts';
import {ServerUnavailableError, throwIfFatalStatus} from './fatal-errors.ts';
import {systemRoleMarker} from './optional-fields.ts';
import {type GenerationOptions, isRejection, type ServerSession} from './session.ts';

const probeOptions: GenerationOptions = {maxTokens: 2, forced: true, thinking: false, allowEmpty: true};

const createProbeConversation = (): Conversation => ({
	messages: [
		{role: 'system', content: `${generateNonce()}\n${toolDefinitions}`},
		{role: 'user', content: 'Count to ten.'},
	],
});

const isTransientFailure = ({status}: Completion) => status === 429 || (status ?? 0) >= 500;

/** A chat template error is often returned as HTTP 500. */
const isPossibleRejection = (completion: Completion) => isRejection(completion) || completion.status === 500;

/** Sends the probe without `droppedFields`. By default the session drops the fields that an error names. */
type SendFirstRequest = (droppedFields?: string[]) => Promise<Completion>;

/**
 * The sender retries transient failures, so that no field is dropped because of one. It appends to `rejections` the
 * attempts of a probe that every attempt had rejected.
 */
function createProbeSender(session: ServerSession, rejections: Completion[]): SendFirstRequest {
	const {clock, signal} = session.http;
	return async droppedFields => {
		const attempts: Completion[] = [];
		while (true) {
			const completion = await (droppedFields
				? session.sendWithoutFields(droppedFields, createProbeConversation(), probeOptions)
				: session.sendRequest(createProbeConversation(), probeOptions));
			attempts.push(completion);
			if (!isTransientFailure(completion) || attempts.length === 4) {
				if (attempts.every(isPossibleRejection)) rejections.push(...attempts);
				return completion;
			}
			await sleep(clock, 0.02 * attempts.length, signal);
		}
	};
}

/** If the request is accepted without all `candidateFields`, finds a minimal subset that must be dropped. */
async function dropMinimalFields(
	session: ServerSession,
	sendProbe: SendFirstRequest,
	candidateFields: string[],
): Promise<void> {
	const isAcceptedWithout = async (droppedFields: string[]) => !isPossibleRejection(await sendProbe(droppedFields));
	let droppedFields = candidateFields;
	if (!(await isAcceptedWithout(droppedFields))) return;
	for (const field of candidateFields.toReversed()) {
		const reducedFields = droppedFields.filter(otherField => otherField !== field);
		if (await isAcceptedWithout(reducedFields)) droppedFields = reducedFields;
	}
	if (droppedFields.length > 0 && (await isAcceptedWithout([]))) droppedFields = [];
	if (!session.http.signal.aborted) session.updateServerInfo({dropped_fields: droppedFields});
}

/** The probe's system prompt is far longer than this with any tokenizer. */
const minSystemTokens = 50;

/** Some chat templates silently drop the system message, and with it the nonce that keeps a cold prompt uncached. */
async function checkSystemPromptRendered(
	session: ServerSession,
	sendProbe: SendFirstRequest,
	{usage}: Completion,
): Promise<void> {
	if (usage.prompt === null || usage.prompt >= minSystemTokens) return;
	const droppedFields = [...session.server.dropped_fields, systemRoleMarker];
	const mergedCompletion = await sendProbe(droppedFields);
	if ((mergedCompletion.usage.prompt ?? 0) > usage.prompt + minSystemTokens)
		session.updateServerInfo({dropped_fields: droppedFields});
}

function throwIfMisconfigured({http, server, options}: ServerSession, completion: Completion): void {
	const {status} = completion;
	const error = completion.error ?? '';
	const lacksModel = /(invalid|unknown|no such) model|model\b.{0,200}(not found|not exist)/i.test(error);
	if (status === 404 || status === 405 || (isRejection(completion) && lacksModel)) {
		const isModelError = /model/i.test(error);
		throw new UserError(
			`${http.address.displayUrl} cannot chat with "${server.model}" (${error}).`,
			isModelError ? 'input' : 'server',
			`Check ${isModelError ? '--model' : http.flags.url}.`,
		);
	}
	const rejectedExtraKey = isRejection(completion) && Object.keys(options.extraBody).find(key => error.includes(key));
	if (rejectedExtraKey)
		throw new UserError(`The server rejects "${rejectedExtraKey}" (${error}).`, 'input', 'Change --extra-body.');
}

/**
 * Sends the first request, with two output tokens: it validates the API key and the model, triggers lazy model loading,
 * and determines which optional fields the server accepts. Other failures are left for the run to record.
 */
export async function negotiateFields(session: ServerSession, {mustSucceed = false} = {}): Promise<void> {
	const {http, server} = session;
	const rejections: Completion[] = [];
	const sendProbe = createProbeSender(session, rejections);
	let completion = await sendProbe();
	throwIfFatalStatus(http, completion);
	throwIfMisconfigured(session, completion);
	if (isPossibleRejection(completion)) {
		// The server's error does not name the rejected field.
		await dropMinimalFields(session, sendProbe, [
			...server.dropped_fields,
			...session.getDroppableFields(createProbeConversation(), probeOptions),
			systemRoleMarker,
		]);
		if (server.dropped_fields.length > 0) completion = await sendProbe();
	} else if (server.dropped_fields.length > 1) {
		// An error that echoes the request also names fields that were not the cause.
		await dropMinimalFields(session, sendProbe, server.dropped_fields);
	}
	if (completion.outcome === 'ok') {
		if (server.dropped_fields.length > 0) session.audit.markExpected(rejections);
		await checkSystemPromptRendered(session, sendProbe, completion);
		return session.refreshServerInfo();
	}
	if (mustSucceed && completion.outcome !== 'aborted' && completion.status !== 200 && !isRejection(completion)) {
		throw new ServerUnavailableError(`${http.address.displayUrl} is not ready (${completion.error}).`);
	}
}
