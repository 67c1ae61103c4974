import type {Completion} from '../../api/protocols/completion.ts';
import {formatCount} from '../../base/format.ts';
import type {ServerSample} from '../../schema/telemetry.ts';
import {computeCounterDelta, computePromptTokenDelta} from '../../server/analysis/counters.ts';
import type {KvTransferDestination} from '../../server/destination.ts';
import type {KvRow} from './schema.ts';

type TransferVerification = Pick<KvRow, 'ok' | 'proof'>;

export type TransferObservation = {
	tokens: number;
	/** The decode instance's metrics before the pull. */
	before: ServerSample | null;
	/** Null if the prefill instance offered no blocks. */
	transferOffer: {usageShowsTransfer: boolean} | null;
	pull: Completion;
	followUp: Completion;
};

const defaultBlockTokens = 16;

/** Thresholds as multiples of the prompt's token count. */
const promptRatios = {
	/** Minimum fraction of the prompt's whole blocks that must be received. */
	minReceived: 0.9,
	/** A counter increase of this size includes both the pull and the follow-up request. */
	bothRequestsCounted: 1.9,
	/**
	 * A smaller counter increase does not include these requests: the counters are stale or belong to another replica.
	 */
	oneRequestCounted: 0.98,
	/** A larger increase in received tokens includes other traffic. */
	maxReceived: 1.5,
};

/** Excludes the last prompt token, which is always computed. */
const getMinReceivedTokens = (tokens: number, blockTokens: number) =>
	Math.max(1, Math.floor((tokens - 1) / blockTokens) * blockTokens * promptRatios.minReceived);

/** Returns the first metrics sample that includes the pull, or the last sample taken while waiting for one. */
async function waitForPullSample(
	{monitor}: KvTransferDestination,
	before: ServerSample,
	tokens: number,
	signal: AbortSignal,
) {
	const hasSeenPull = (after: ServerSample | null) =>
		!after ||
		computeCounterDelta(before, after, 'external_tokens_total') !== 0 ||
		(computePromptTokenDelta(before, after) ?? 0) >= tokens * promptRatios.bothRequestsCounted;
	return (await monitor.sampleUntil(hasSeenPull, signal)).sample;
}

function verifyByCounters(
	before: ServerSample,
	after: ServerSample,
	tokens: number,
	blockTokens: number,
): TransferVerification | null {
	const receivedTokens = computeCounterDelta(before, after, 'external_tokens_total');
	if (receivedTokens !== null && receivedTokens > tokens * promptRatios.maxReceived + blockTokens) return null;
	if (computeCounterDelta(before, after, 'failed_transfers_total')) {
		return {ok: false, proof: "the second instance's counters show a failed transfer"};
	}
	if (receivedTokens === null) {
		const bytes = computeCounterDelta(before, after, 'transfer_bytes_total');
		return bytes ? {ok: true, proof: `the second instance's counters show ${formatCount(bytes)} bytes received`} : null;
	}
	const ok = receivedTokens >= getMinReceivedTokens(tokens, blockTokens);
	if (!ok && (computePromptTokenDelta(before, after) ?? tokens) < tokens * promptRatios.oneRequestCounted) return null;
	return {
		ok,
		proof: `the second instance's counters show ${formatCount(receivedTokens)} of ${formatCount(tokens)} tokens received`,
	};
}

function verifyByUsage(
	{tokens, transferOffer, pull, followUp}: TransferObservation,
	blockTokens: number,
): TransferVerification {
	if (!transferOffer)
		return {ok: false, proof: 'the first instance offered no blocks, so the second computed the prompt'};
	// Some servers omit the cached-token count on a miss. A server that reports it for the follow-up would also have
	// reported a hit for the pull.
	const cachedTokens = pull.usage.cached ?? (followUp.usage.cached ? 0 : null);
	if (cachedTokens === null || !transferOffer.usageShowsTransfer) {
		return {ok: null, proof: "neither the second instance's counters nor its usage tell what it received"};
	}
	return {
		ok: cachedTokens >= getMinReceivedTokens(tokens, blockTokens),
		proof: `the pull had ${formatCount(cachedTokens)} of ${formatCount(tokens)} tokens cached`,
	};
}

/**
 * Verifies that the blocks were received. A cached follow-up is no evidence, because the decode instance may have
 * computed the blocks itself.
 */
export async function verifyTransfer(
	transfer: TransferObservation,
	destination: KvTransferDestination,
	signal: AbortSignal,
): Promise<TransferVerification> {
	const {before, tokens} = transfer;
	const blockTokens = destination.session.server.block_size ?? defaultBlockTokens;
	const after = before && (await waitForPullSample(destination, before, tokens, signal));
	const counterVerification = before && after && verifyByCounters(before, after, tokens, blockTokens);
	return counterVerification && (counterVerification.ok || transfer.transferOffer)
		? counterVerification
		: verifyByUsage(transfer, blockTokens);
}
