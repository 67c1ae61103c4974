import {createFileTooLargeError} from '../../base/files/read.ts';
import {limits} from '../../base/limits.ts';
import {createEmptyResult} from '../../results/empty.ts';
import type {Result} from '../../results/schema.ts';
import type {CacheMiss} from '../../schema/miss.ts';
import type {RequestRecord} from '../../schema/request.ts';
import {createRecordedRequest, type RecordedRequest, type Recording} from './recording.ts';

/**
 * Top-level result keys, any of which may come first after a tool reorders them. `requests` is excluded because WEKA
 * traces also have it.
 */
const resultKeys = new Set(Object.keys(createEmptyResult()).filter(key => key !== 'requests'));

/** Detects a turnscope result or journal by its first key. */
export const isResultFile = (head: string): boolean =>
	resultKeys.has(/^\s*\{\s*(?:"type"\s*:\s*"run"\s*,\s*)?"(\w+)"\s*:/.exec(head)?.[1] ?? '');

/** A run result can be very large, so one whose scenario name is not "tap" is skipped without parsing. */
export const isNonTapResult = (head: string): boolean => /"scenario"\s*:\s*\{\s*"name"\s*:\s*"(?!tap")/.test(head);

/** True if the miss was caused by a change in the prompt itself, which no cache could have avoided. */
const isPromptChange = ({cause, sign}: CacheMiss) =>
	cause === 'checkpoint' ? sign !== null : !['evicted', 'other_replica', 'cache_off', 'unknown'].includes(cause);

/** Tokens of the previous prompt that a perfect cache could reuse. Null means the maximum possible. */
function computePrefixTokens(
	{miss, cached_tokens}: RequestRecord,
	contextTokens: number,
	previous: RecordedRequest,
): number | null {
	if (miss && isPromptChange(miss))
		return cached_tokens ?? Math.max(0, Math.min(contextTokens, previous.contextTokens) - Math.round(miss.lost_tokens));
	// A shorter prompt without a miss indicates a rewind to an earlier point in the conversation.
	return !miss && contextTokens < previous.contextTokens ? cached_tokens : null;
}

/** Length of the prefix that a conversation's first prompt shares with an earlier conversation. */
const computeSharedPrefixTokens = ({miss, cached_tokens}: RequestRecord): number =>
	(cached_tokens ?? 0) + (miss && !isPromptChange(miss) ? Math.round(miss.lost_tokens) : 0);

function addRequests({tap, requests, generated}: Result, recording: Recording): void {
	if (!tap) return;
	const {warnings} = recording;
	const began_s = Date.parse(generated) / 1000 || 0;
	const agentByConversation = new Map(tap.conversations.map(({conversation, agent}) => [conversation, agent]));
	const latestRequestByConversation = new Map<number | undefined, RecordedRequest>();
	const firstRequests: {agent: string | null | undefined; request: RecordedRequest}[] = [];
	const getEndTime = (request: RequestRecord) => request.sent_s + (request.e2e_s ?? 0);
	// Downsampled requests are excluded, because they preserve neither context growth nor pauses.
	const unsampledRequests = requests.filter(request => getEndTime(request) > (tap.thinned_until_s ?? -1));
	if (tap.thinned_until_s !== null) warnings.add('thinned', tap.requests - unsampledRequests.length);

	for (const row of unsampledRequests.toSorted((a, b) => a.sent_s - b.sent_s)) {
		if (row.outcome !== 'ok' || !row.prompt_tokens) {
			warnings.add(row.outcome === 'ok' ? 'withoutSize' : 'unfinished');
			continue;
		}
		const previous = latestRequestByConversation.get(row.conversation);
		const request = createRecordedRequest({
			thread: previous?.thread ?? {parent: null},
			contextTokens: Math.round(row.prompt_tokens),
			outputTokens: Math.round(row.output_tokens ?? 0),
			start_s: began_s + row.sent_s,
			end_s: began_s + getEndTime(row),
			parent: previous ?? null,
		});
		if (previous) request.prefixTokens = computePrefixTokens(row, request.contextTokens, previous);
		else if (row.turn === 1) {
			const agent = agentByConversation.get(row.conversation ?? 0);
			const sharedTokens = computeSharedPrefixTokens(row);
			const earlierFirstRequest = firstRequests.findLast(
				candidate => candidate.agent === agent && candidate.request.contextTokens >= sharedTokens,
			);
			if (earlierFirstRequest && sharedTokens > 0)
				Object.assign(request, {parent: earlierFirstRequest.request, prefixTokens: sharedTokens});
			firstRequests.push({agent, request});
		}
		if (row.miss && isPromptChange(row.miss)) warnings.add('changedPrompt');
		if (row.miss?.cause === 'unknown') warnings.add('unknownCause');
		latestRequestByConversation.set(row.conversation, recording.add('tap', request));
	}
	for (const requestCount of Object.values(tap.unmeasured)) warnings.add('unmeasured', requestCount);
}

/** Creates a reader that consumes a tap's result or journal in chunks. */
export function createTapReader(recording: Recording, name: string) {
	let text = '';
	return {
		write(chunk: string): void {
			text += chunk;
			if (text.length > limits.resultBytes) throw createFileTooLargeError(name, limits.resultBytes);
		},
		async end(): Promise<void> {
			const {parseResultText} = await import('../../results/store/read.ts');
			addRequests(await parseResultText(text, name), recording);
		},
	};
}
