import type {TraceRequest} from '../../steps/trace.ts';
import type {ConversationThread, RecordedRequest, Recording} from './recording.ts';

const roundToMilliseconds = (seconds: number) => Math.round(seconds * 1000) / 1000;

/**
 * Sorts by start time. Clocks can step backwards, so each start is first clamped to that of the thread's previous
 * request and of its parent.
 */
function sortByStart(requests: RecordedRequest[]): void {
	const lastStartByThread = new Map<ConversationThread, number>();
	for (const request of requests) {
		request.start_s = Math.max(
			request.start_s,
			lastStartByThread.get(request.thread) ?? 0,
			request.parent?.start_s ?? 0,
		);
		request.end_s = Math.max(request.end_s, request.start_s);
		lastStartByThread.set(request.thread, request.start_s);
	}
	requests.sort((first, second) => first.start_s - second.start_s);
}

type ThreadScheduleState = {
	id: number;
	previous: RecordedRequest | null;
	lastEnded: RecordedRequest | null;
	lastSubagent: RecordedRequest | null;
};

/**
 * Converts recorded requests to trace rows. A subagent starts after its parent's request, the parent resumes after the
 * last subagent to finish, and a new session starts after the most recently ended request. Other threads are
 * independent.
 */
export function* scheduleRequests({requests, formats}: Recording): Generator<TraceRequest> {
	const isOpenLoop = formats.has('Mooncake');
	// Open-loop arrivals keep their file order, in which a parent always precedes its children.
	if (!isOpenLoop) sortByStart(requests);
	const origin_s = requests.reduce((minStart_s, {start_s}) => Math.min(minStart_s, start_s), Number.POSITIVE_INFINITY);
	const requestsByEndTime = isOpenLoop ? [] : requests.toSorted((first, second) => first.end_s - second.end_s);
	const finalRequests = new Map<ConversationThread, RecordedRequest>();
	for (const request of requestsByEndTime) finalRequests.set(request.thread, request);
	const threadStates = new Map<ConversationThread | null, ThreadScheduleState>();
	let endedCount = 0;

	function recordEndsUntil(time_s: number): void {
		for (
			let request = requestsByEndTime[endedCount];
			request?.sequenceNumber && request.end_s <= time_s;
			request = requestsByEndTime[++endedCount]
		) {
			const threadState = threadStates.get(request.thread);
			const parentState = threadStates.get(request.thread.parent);
			if (threadState) threadState.lastEnded = request;
			if (parentState && finalRequests.get(request.thread) === request) parentState.lastSubagent = request;
		}
	}

	function computeTiming(
		request: RecordedRequest,
		{previous, lastSubagent}: ThreadScheduleState,
	): Partial<TraceRequest> {
		const candidate = previous
			? lastSubagent
			: (threadStates.get(request.thread.parent)?.lastEnded ?? requestsByEndTime[endedCount - 1]);
		const dependency =
			candidate &&
			(!previous || (candidate.end_s >= previous.end_s && candidate.sequenceNumber > previous.sequenceNumber))
				? candidate
				: null;
		const predecessor = dependency ?? previous;
		if (!predecessor) return {};
		// A recorded `pause_s` includes the subagents' run time, for which the replay has already waited.
		const pause_s = roundToMilliseconds((dependency ? null : request.pause_s) ?? request.start_s - predecessor.end_s);
		return {...(dependency && {after: dependency.sequenceNumber}), ...(pause_s > 0 && {pause_s})};
	}

	for (const [index, request] of requests.entries()) {
		recordEndsUntil(request.start_s);
		const scheduleState = threadStates.get(request.thread) ?? {
			id: threadStates.size,
			previous: null,
			lastEnded: null,
			lastSubagent: null,
		};
		threadStates.set(request.thread, scheduleState);
		const row: TraceRequest = {
			thread: scheduleState.id,
			context_tokens: request.contextTokens,
			output_tokens: request.outputTokens,
		};
		const parent = request.parent?.sequenceNumber ? request.parent : null;
		if (parent !== scheduleState.previous) row.parent = parent?.sequenceNumber ?? 0;
		const maxPrefixTokens = Math.min(request.contextTokens, parent?.contextTokens ?? 0);
		if (request.prefixTokens !== null && request.prefixTokens < maxPrefixTokens)
			row.prefix_tokens = request.prefixTokens;
		yield Object.assign(
			row,
			isOpenLoop ? {at_s: roundToMilliseconds(request.start_s - origin_s)} : computeTiming(request, scheduleState),
		);
		request.sequenceNumber = index + 1;
		scheduleState.previous = request;
	}
}
