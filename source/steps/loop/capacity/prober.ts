import {BodyWriter} from '../../../api/protocols/body-writer.ts';
import type {Completion} from '../../../api/protocols/completion.ts';
import type {PromptBuilder, PromptSegment} from '../../../prompts/prompt-builder.ts';
import {waitForRetryAfter} from '../../retry-after.ts';
import {clampToContextLength, createPromptSender} from '../../send-prompt.ts';
import {appendReply, getFollowUpTokens} from '../../shared/cache-test/sampling.ts';
import type {StepKindContext} from '../../workload.ts';
import {type MeasuredRequest, planUniformLevel} from '../../workload.ts';
import type {CapacityProbe, LoopRecords} from '../schema.ts';
import type {LoopStep} from '../settings.ts';

/** Token sizes of one agent's last turn, and the agent count predicted from the server's reported limits. */
export type CapacitySearchSizes = {
	step: LoopStep;
	context: number;
	output: number;
	growth: number;
	predicted: number | null;
};

export type ProbeAgent = {
	number: number;
	/** The prompt of the agent's second-to-last turn. It has several segments so that shorter prefixes can be sent. */
	history: PromptSegment;
	/**
	 * The agent's final context and output as one prompt, which occupies as much KV cache without any decode time. It
	 * reserves space for a nonce and one follow-up.
	 */
	fullContextPrompt: PromptSegment;
	/** The agent's next prompt, which extends its last successful request. */
	nextPrompt: PromptSegment | null;
};

export type SendProbe = (agent: ProbeAgent, prompt: PromptSegment, maxTokens: number) => Promise<MeasuredRequest>;

/** The search cannot continue: it was skipped or stopped, or the server fails or truncates its requests. */
export class SearchAbortedError extends Error {}

const historySegmentCount = 8;

/** Manages the agents of a capacity search and runs the probe levels. */
export class CapacityProber {
	/** Agents in LRU order: the most recent sender is last. */
	readonly #agentsByRecency = new Set<ProbeAgent>();
	readonly #attemptsByName = new Map<string, number>();
	readonly #sharedPrefix: PromptSegment;
	readonly #writers: BodyWriter[] = [];
	/** Counts of requests sent with no concurrent request, whose failures are therefore not caused by load. */
	readonly #sequentialRequests = {sent: 0, failed: 0};
	/** The server answered concurrent requests with HTTP 429 or 503. */
	rejectsConcurrentRequests = false;
	/**
	 * The server answered a sequential request with HTTP 429, so its limit is a rate limit rather than a concurrency
	 * limit.
	 */
	isRateLimited = false;
	#inFlightCount = 0;

	constructor(
		readonly context: StepKindContext<LoopRecords>,
		readonly promptBuilder: PromptBuilder,
		readonly sizes: CapacitySearchSizes,
	) {
		this.#sharedPrefix = promptBuilder.createSharedPrefix(sizes.step.shared_tokens);
	}

	/** Returns `agentCount` agents: the most recently used (most likely still cached) first, then new ones. */
	getMostRecentAgents(agentCount: number): ProbeAgent[] {
		const agents = [...this.#agentsByRecency].reverse().slice(0, agentCount);
		while (agents.length < agentCount) agents.push(this.#createAgent(agents.length + 1));
		return agents;
	}

	/**
	 * Upper bound on random failures among `requestCount` requests: three standard deviations above the baseline failure
	 * rate.
	 */
	estimateMaxRandomFailures(requestCount: number): number {
		const failureRate = this.#sequentialRequests.failed / Math.max(1, this.#sequentialRequests.sent);
		return Math.ceil(requestCount * failureRate + 3 * Math.sqrt(requestCount * failureRate * (1 - failureRate)));
	}

	/** Appends a nonce to `prompt` so that no gateway can replay a cached response. */
	appendNonce(prompt: PromptSegment): PromptSegment {
		return this.promptBuilder.appendNonce(prompt, 'user');
	}

	/** Builds the last turn that the loop would send after `prompt` and its response, filled with uncached text. */
	buildLastTurn(prompt: PromptSegment, reply: Completion): PromptSegment {
		const {promptBuilder, sizes, context} = this;
		const promptTokens = clampToContextLength(context.session, sizes.context, sizes.output);
		return promptBuilder.fillToSize(appendReply(promptBuilder, prompt, reply), promptTokens, -1);
	}

	/** Runs one test as a separate level and records its result. */
	async runProbe(
		name: string,
		{concurrency, requests, output}: Record<'concurrency' | 'requests' | 'output', number>,
		runTest: (sendProbe: SendProbe) => Promise<CapacityProbe>,
	): Promise<CapacityProbe> {
		const {context, promptBuilder, sizes} = this;
		const attempt = (this.#attemptsByName.get(name) ?? 0) + 1;
		this.#attemptsByName.set(name, attempt);
		const levelSizes = {concurrency, requests, output, prompt: sizes.context};
		const plan = {
			...planUniformLevel(`probe ${name}${attempt > 1 ? ` (${attempt})` : ''}`, levelSizes),
			role: 'probe' as const,
			uncached_tokens: 0,
		};
		let probeResult: CapacityProbe | undefined;
		const isCompleted = await context.runLevel(plan, null, async level => {
			const sendRequest = createPromptSender(context, promptBuilder, level);
			const sendProbe: SendProbe = async (agent, prompt, maxTokens) => {
				this.#agentsByRecency.delete(agent);
				this.#agentsByRecency.add(agent);
				const writer = this.#writers.pop() ?? new BodyWriter();
				const {thinking} = sizes.step;
				const wasFirstInFlight = this.#inFlightCount++ === 0;
				const measured = await sendRequest({
					prompt,
					writer,
					agent: agent.number,
					maxTokens,
					forced: true,
					thinking,
					allowEmpty: maxTokens === 1,
					keepText: maxTokens === 1,
				});
				this.#writers.push(writer);
				const {outcome, status} = measured.reply;
				const isRejected = measured.record.fault === 'rate_limited';
				const wasSequential = --this.#inFlightCount === 0 && wasFirstInFlight && (concurrency === 1 || maxTokens === 1);
				if (wasSequential) {
					this.#sequentialRequests.sent++;
					if (outcome !== 'ok') this.#sequentialRequests.failed++;
					this.isRateLimited ||= isRejected;
					await waitForRetryAfter(measured.reply, level);
				} else this.rejectsConcurrentRequests ||= isRejected || status === 503;
				if (measured.exceedsContextLength || measured.record.truncated || (level.signal.aborted && concurrency === 1))
					throw new SearchAbortedError();
				return measured;
			};
			probeResult = await runTest(sendProbe).catch(error => {
				if (!(error instanceof SearchAbortedError)) throw error;
				return undefined;
			});
		});
		if (!isCompleted || !probeResult) throw new SearchAbortedError();
		context.recordRow({probe: probeResult});
		return probeResult;
	}

	#createAgent(agentNumber: number): ProbeAgent {
		const {promptBuilder, sizes, context} = this;
		const reservedTokens = promptBuilder.corpus.nonceTokens + getFollowUpTokens(promptBuilder);
		const growth = Math.max(reservedTokens * 2, Math.min(sizes.growth, sizes.context / 4));
		let history = promptBuilder.createAgentPrefix(this.#sharedPrefix, sizes.context - growth);
		for (let remainingSegments = historySegmentCount; remainingSegments > 0; remainingSegments--) {
			const tokens = (sizes.context - growth - history.tokens) / remainingSegments;
			if (tokens >= 64 || remainingSegments === 1)
				history = promptBuilder.appendFiller(history, 'user', tokens, agentNumber);
		}
		const promptTokens = clampToContextLength(context.session, sizes.context + sizes.output - 1, 1);
		return {
			number: agentNumber,
			history,
			fullContextPrompt: promptBuilder.fillToSize(history, promptTokens - reservedTokens, agentNumber),
			nextPrompt: null,
		};
	}
}
