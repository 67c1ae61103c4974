import type {Conversation} from '../../api/protocols/conversation.ts';
import {typicalCharactersPerToken} from '../../prompts/token-estimate.ts';
import {countSharedHistory} from './conversations.ts';
import {formatSegmentLocation, getSegmentText, type HashedSegment} from './fingerprint.ts';
import {type ParsedTurn, reparseTurn, type TrackedTurn} from './turn.ts';

/** A request, and the earlier request whose prompt should have been cached for it. */
export class TurnPair {
	readonly earlier: TrackedTurn;
	readonly later: TrackedTurn;
	/** Number of leading segments common to both histories. */
	readonly sharedSegmentCount: number;
	readonly tokensPerCharacter: number;
	readonly earlierTokens: number;
	readonly #laterConversation: Conversation;
	#earlierText: ParsedTurn | null | undefined;

	constructor(earlier: TrackedTurn, later: TrackedTurn, laterConversation: Conversation) {
		// Copies the turns, because a turn's body may be evicted while the engine renders.
		this.earlier = {...earlier};
		this.later = {...later};
		this.#laterConversation = laterConversation;
		this.sharedSegmentCount = countSharedHistory(earlier.prompt, later.prompt);
		const getPromptSize = ({prompt}: TrackedTurn) => Math.max(1, prompt.prefixSize + prompt.historySize);
		const getTokenRatio = (turn: TrackedTurn) => turn.promptTokens && turn.promptTokens / getPromptSize(turn);
		this.tokensPerCharacter = getTokenRatio(earlier) || getTokenRatio(later) || 1 / typicalCharactersPerToken;
		this.earlierTokens = earlier.promptTokens ?? this.estimateTokens(getPromptSize(earlier));
	}

	estimateTokens(characters: number): number {
		return Math.round(characters * this.tokensPerCharacter);
	}

	get earlierText(): ParsedTurn | null {
		this.#earlierText ??= reparseTurn(this.earlier);
		return this.#earlierText;
	}

	/** Returns the text of a segment of the earlier request, or null if its body has been evicted. */
	getEarlierText(segment: HashedSegment | undefined): string | null {
		return this.earlierText && getSegmentText(this.earlierText.conversation, segment);
	}

	getLaterText(segment: HashedSegment | undefined): string {
		return getSegmentText(this.#laterConversation, segment);
	}

	/** Formats the location of a segment of the later request. */
	formatLocation(segment: HashedSegment | undefined): string | null {
		return segment
			? formatSegmentLocation(this.later.protocol, this.#laterConversation, this.later.prompt, segment)
			: null;
	}
}
