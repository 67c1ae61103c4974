import {splitIntoChunks} from '../../render/lists.ts';
import type {MissCause} from '../../schema/miss.ts';
import type {TapRecord} from '../../schema/records.ts';
import type {RequestRecord} from '../../schema/request.ts';
import {addResponseToTally, createEmptyTally} from '../../schema/response-tally.ts';
import type {CauseVariant, LatestMiss, Tap, TapCause, TapConversation, TappedRequest} from '../../schema/tap.ts';
import type {Liveness} from '../../schema/tap-checks.ts';
import type {ConversationLog, TapState, TapStatePart} from '../../schema/tap-state.ts';
import {
	addMissCost,
	addRequestToSums,
	compareByCostDescending,
	computeTapTotals,
	createEmptyMissCost,
	createEmptySums,
	getMissCost,
	isExpectedCause,
} from './sums.ts';
import {addChecksToTallies} from './tallies.ts';

/** Maximum list lengths in a tap's result; the totals still cover every request. Documented in docs/tap.md. */
const listLimits = {
	/** At least this many of the most recent requests are retained without downsampling. */
	latestRequests: 10_000,
	/** Size of the uniform sample of older requests. */
	olderRequests: 2000,
	/** Exceeds the number of conversations that the tap tracks at once, so a dropped conversation cannot reappear. */
	conversations: 2500,
	misses: 100,
	errors: 20,
};

/** Number of rows downsampled, or written to the journal, per batch. */
const rowsPerBatch = 500;

const createInitialState = (): TapState => ({
	url: '',
	sums: createEmptySums(),
	aborted: 0,
	errors: {},
	unmeasured: {},
	conversationsSeen: 0,
	variants: {},
	misses: [],
	latest: [],
	older: [],
	thinned: 0,
	stride: 1,
	thinnedUntil_s: null,
});

function summarizeCause([cause, causeVariants]: [MissCause, (CauseVariant & {cause: MissCause})[]]): TapCause {
	const variants = causeVariants.map(({cause: _, ...variant}) => variant).sort(compareByCostDescending);
	const {where, description, cure} = variants[0] as CauseVariant;
	const totalCost = createEmptyMissCost();
	for (const variant of variants) addMissCost(totalCost, variant);
	return {cause, expected: isExpectedCause(cause), ...totalCost, where, description, cure, variants};
}

/** Aggregates the requests proxied by a tap, in bounded memory. */
export class TapAggregator {
	#state = createInitialState();
	/** In LRU order: least recently active first. */
	readonly #conversations = new Map<number, ConversationLog>();
	readonly #rowCache = new WeakMap<ConversationLog, TapConversation>();

	add(record: TapRecord): void {
		const {unmeasured} = this.#state;
		if (record.type === 'tap_request') this.#addRequest(record);
		else if (record.type === 'tap_unmeasured')
			unmeasured[record.reason] = (unmeasured[record.reason] ?? 0) + (record.count ?? 1);
		else if (record.type === 'tap_listening') this.#state.url = record.url;
		else if (record.type === 'tap_liveness') this.#setLiveness(record.liveness);
		else this.#restoreState(record.part);
	}

	/** Yields the parts for `tap_state` records, from which another aggregator can restore this state. */
	*serializeState(): Generator<TapStatePart> {
		const {older, latest} = this.#state;
		yield {list: null, state: {...this.#state, older: [], latest: []}};
		for (const rows of splitIntoChunks(older, rowsPerBatch)) yield {list: 'older', rows};
		for (const rows of splitIntoChunks(latest, rowsPerBatch)) yield {list: 'latest', rows};
		for (const rows of splitIntoChunks([...this.#conversations.values()], rowsPerBatch))
			yield {list: 'conversations', rows};
	}

	get misses(): LatestMiss[] {
		return this.#state.misses;
	}

	/** Returns the retained requests in order of completion. */
	getRequests(): RequestRecord[] {
		return this.#state.older.concat(this.#state.latest);
	}

	getSummary(server_replaced_s: number | null): Tap {
		const state = this.#state;
		const conversations = [...this.#conversations.values()].map(log => this.#getConversationRow(log));
		const causes = [...Map.groupBy(Object.values(state.variants), variant => variant.cause)].map(summarizeCause);
		return {
			url: state.url,
			...computeTapTotals(state.sums),
			...(state.responses && {responses: structuredClone(state.responses)}),
			requests_aborted: state.aborted,
			errors: {...state.errors},
			unmeasured: {...state.unmeasured},
			waited_s: state.sums.waited_s,
			thinned_until_s: state.stride > 1 ? state.thinnedUntil_s : null,
			server_replaced_s,
			...state.evidence,
			// Zero hits mean nothing if the server's later counts of zero were unusable.
			...(state.sums.cached === 0 &&
				(state.evidence?.requests_counted ?? Infinity) * 2 < state.sums.firstTokens && {
					hit_rate: null,
					cached_tokens: null,
				}),
			conversations_seen: state.conversationsSeen,
			conversations: conversations.sort((a, b) => a.conversation - b.conversation),
			causes: causes.sort(compareByCostDescending),
			latest_misses: state.misses,
		};
	}

	#restoreState(part: TapStatePart): void {
		if (part.list === null) this.#state = part.state;
		else if (part.list === 'conversations') for (const log of part.rows) this.#conversations.set(log.conversation, log);
		else this.#state[part.list].push(...part.rows);
	}

	#getConversationRow(log: ConversationLog): TapConversation {
		const cachedRow = this.#rowCache.get(log);
		if (cachedRow) return cachedRow;
		const {sums, ...metadata} = log;
		const row = {...metadata, ...computeTapTotals(sums)};
		this.#rowCache.set(log, row);
		return row;
	}

	#addRequest(tappedRequest: TappedRequest): void {
		const state = this.#state;
		const {request} = tappedRequest;
		request.turn = this.#addToConversation(tappedRequest);
		addRequestToSums(state.sums, request);
		state.responses ??= createEmptyTally();
		addResponseToTally(state.responses, request, tappedRequest.model);
		if (request.outcome === 'aborted') state.aborted++;
		else if (request.error !== null) this.#addError(request.error);
		this.#addMiss(tappedRequest, request.turn);
		this.#addEvidence(tappedRequest, request.turn);
		state.latest.push(request);
		if (state.latest.length >= listLimits.latestRequests + rowsPerBatch) this.#downsampleRequests();
	}

	/** Returns the request's number within its conversation. */
	#addToConversation({t_s, request, agent, model}: TappedRequest): number {
		const {conversation, api, sent_s, prompt_tokens} = request;
		const conversations = this.#conversations;
		const previousLog = conversations.get(conversation);
		const sums = previousLog?.sums ?? createEmptySums();
		addRequestToSums(sums, request);
		conversations.delete(conversation);
		conversations.set(conversation, {
			conversation,
			agent: agent ?? previousLog?.agent ?? null,
			api: api as TapConversation['api'],
			model,
			started_s: previousLog?.started_s ?? sent_s,
			last_s: t_s,
			context_tokens: prompt_tokens ?? previousLog?.context_tokens ?? null,
			sums,
		});
		if (conversations.size > listLimits.conversations)
			conversations.delete(conversations.keys().next().value as number);
		this.#state.conversationsSeen = Math.max(this.#state.conversationsSeen, conversation);
		return sums.requests;
	}

	#addEvidence({t_s, request, checks}: TappedRequest, turn: number): void {
		if (!checks) return;
		const {evidence = {}} = this.#state;
		const isCounted = request.cached_tokens !== null;
		this.#state.evidence = {
			...evidence,
			requests_counted: (evidence.requests_counted ?? 0) + Number(isCounted),
			follow_ups_counted: (evidence.follow_ups_counted ?? 0) + Number(isCounted && turn > 1),
			checks: addChecksToTallies(evidence.checks ?? {}, checks, t_s),
		};
	}

	#setLiveness(liveness: Liveness): void {
		const {evidence = {}} = this.#state;
		const since_s = liveness.unresponsive_since_s;
		const isNewOutage = since_s !== null && since_s !== evidence.last_outage_s;
		const outageFields = isNewOutage && {outages: (evidence.outages ?? 0) + 1, last_outage_s: since_s};
		this.#state.evidence = {...evidence, liveness, ...outageFields};
	}

	#addError(message: string): void {
		const {errors} = this.#state;
		const key = message in errors || Object.keys(errors).length < listLimits.errors ? message : 'other errors';
		errors[key] = (errors[key] ?? 0) + 1;
	}

	#addMiss({t_s, request, agent, explanation}: TappedRequest, turn: number): void {
		const {miss, conversation, prompt_tokens} = request;
		if (!miss || !explanation) return;
		const state = this.#state;
		const {cause, sign, where} = miss;
		const key = `${cause} ${sign} ${agent}`;
		const variant = {cause, sign, agent, ...createEmptyMissCost(), ...state.variants[key], where, ...explanation};
		addMissCost(variant, getMissCost(miss));
		state.variants[key] = variant;
		const number = (state.misses.at(-1)?.number ?? 0) + 1;
		const latestMiss = {number, t_s, conversation, turn, agent, prompt_tokens, ...miss, ...explanation};
		state.misses = [...state.misses.slice(1 - listLimits.misses), latestMiss];
	}

	#downsampleRequests(): void {
		const state = this.#state;
		for (const request of state.latest.splice(0, rowsPerBatch)) {
			if (state.thinned++ % state.stride === 0) state.older.push(request);
			state.thinnedUntil_s = Math.max(state.thinnedUntil_s ?? 0, request.sent_s + (request.e2e_s ?? 0));
		}
		if (state.older.length <= listLimits.olderRequests) return;
		state.older = state.older.filter((_, index) => index % 2 === 0);
		state.stride *= 2;
	}
}
