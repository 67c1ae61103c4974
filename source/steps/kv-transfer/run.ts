import {randomUUID} from 'node:crypto';
import type {Completion} from '../../api/protocols/completion.ts';
import {isOverContextLength} from '../../api/protocols/error-classification.ts';
import {UserError} from '../../base/errors.ts';
import {formatCount} from '../../base/format.ts';
import type {KvTransferDestination} from '../../server/destination.ts';
import type {JsonFields} from '../../server/optional-fields.ts';
import type {ServerSession} from '../../server/session.ts';
import {createCompletionPromptGenerator} from '../completion-prompts.ts';
import {toUniqueList} from '../fields.ts';
import {
	planUniformLevel,
	type RequestHooks,
	type RunningLevel,
	type StepContext,
	type StepWorkload,
} from '../workload.ts';
import {createMooncakeConnector, createNixlHandshake, type KvConnector} from './handshakes.ts';
import type {KvParams, KvRowMeasured, KvTransferRecords} from './schema.ts';
import {type KvTransferStep, kvTransferSettings} from './settings.ts';
import {verifyTransfer} from './verification.ts';

/** Requests per transfer: prefill, pull and follow-up. */
const requestsPerTransfer = 3;

/** Blocks are transferred only if the response finishes by reaching its output limit. */
const oneTokenOptions = {maxTokens: 1, forced: true, stream: false, allowEmpty: true};

function planTransferLevel(tokens: number, {repeats}: KvTransferStep, fitsContext: boolean) {
	const sizes = {prompt: fitsContext ? tokens : 0, output: fitsContext ? 1 : 0};
	const level = planUniformLevel(`${formatCount(tokens)} tokens`, {
		concurrency: 1,
		requests: repeats * requestsPerTransfer,
		...sizes,
	});
	return {...level, uncached_tokens: level.uncached_tokens / requestsPerTransfer, back_to_back: true};
}

type SendTransferRequest = (
	targetSession: ServerSession,
	fields: JsonFields,
	headers?: Record<string, string>,
) => Promise<Completion>;

const getLatency = (reply: Completion | null) => (reply?.outcome === 'ok' ? reply.last_s - reply.sent_s : null);

/**
 * Sends one prompt through both instances. Returns null if aborted before the pull ended, or if the prompt exceeded
 * either context length.
 */
async function runTransfer(
	{session: source, clock, signal}: StepContext,
	destination: KvTransferDestination,
	connector: KvConnector,
	tokens: number,
	sendRequest: SendTransferRequest,
): Promise<KvRowMeasured | null> {
	const id = randomUUID().replaceAll('-', '');
	const handshake = connector(id);
	const before = destination.monitor.latest && (await destination.monitor.sample());
	const prefill = await sendRequest(source, handshake.prefill.fields, handshake.prefill.headers);
	const transferOffer = handshake.buildPullRequest(prefill);
	const pull = prefill.outcome === 'ok' ? await sendRequest(destination.session, transferOffer?.fields ?? {}) : null;
	if ([prefill, pull].some(reply => reply && (reply.outcome === 'aborted' || isOverContextLength(reply)))) return null;
	const followUp = pull?.outcome === 'ok' ? await sendRequest(destination.session, {}) : null;

	const stages = Object.entries({prefill, pull, 'follow-up': followUp});
	const [stage, failure] = stages.find(([, reply]) => reply?.error && reply.outcome !== 'aborted') ?? [];
	const verification =
		pull && followUp
			? await verifyTransfer(
					{tokens: pull.usage.prompt ?? tokens, before, transferOffer, pull, followUp},
					destination,
					signal,
				)
			: {ok: false, proof: `the ${stage} failed`};
	return {
		input_tokens: tokens,
		session: id,
		t_step1_client_unix: clock.toUnixTime(prefill.sent_s),
		t_step2_client_unix: pull && clock.toUnixTime(pull.sent_s),
		t_step2_end_unix: pull && clock.toUnixTime(pull.last_s),
		t_prefill_s: getLatency(prefill),
		t_transfer_s: getLatency(pull),
		t_followup_s: getLatency(followUp),
		cached_followup: followUp?.usage.cached ?? null,
		pull_completion_tokens: pull?.usage.output ?? null,
		...verification,
		error: failure ? `${stage}: ${failure.error}` : null,
	};
}

function parseHostAndPort(origin: string): [string, number] {
	const {hostname, port, protocol} = new URL(origin);
	return [hostname, Number(port) || (protocol === 'https:' ? 443 : 80)];
}

export const kvTransferWorkload: StepWorkload<typeof kvTransferSettings.schema, KvTransferRecords> = {
	...kvTransferSettings,
	usesDestination: true,

	validateTarget(_, {server, destination}) {
		if (!destination) throw new UserError('A KV transfer needs a second instance. Give its address with --dst-url.');
		if (destination.address.displayUrl === server.address.displayUrl) {
			throw new UserError('--dst-url names the same server as --url. Give it the instance that pulls the KV cache.');
		}
	},

	plan: (step, session) => ({
		levels: toUniqueList(step.input_tokens).map(tokens =>
			planTransferLevel(tokens, step, session.fitsContextLength(tokens + 1)),
		),
	}),

	async run(step, context) {
		const {session, target, signal} = context;
		const destination = context.destination as KvTransferDestination;
		const fitsBothInstances = (tokens: number) =>
			session.fitsContextLength(tokens + 1) && destination.session.fitsContextLength(tokens + 1);
		const sizes = toUniqueList(step.input_tokens);
		const [src_host, src_port] = parseHostAndPort(session.http.address.origin);
		const [dst_host, dst_port] = parseHostAndPort(destination.session.http.address.origin);
		const {connector: name, kv_bytes_per_token = null} = step;
		const params: KvParams = {connector: name, kv_bytes_per_token, src_host, src_port, dst_host, dst_port};
		context.updatePlan({
			levels: sizes.map(tokens => planTransferLevel(tokens, step, fitsBothInstances(tokens))),
			params,
		});

		const connector =
			name === 'nixl'
				? createNixlHandshake
				: await createMooncakeConnector(target.openClient(`http://${src_host}:${step.bootstrap_port}`));
		const buildPrompt = await createCompletionPromptGenerator(context, Math.max(0, ...sizes.filter(fitsBothInstances)));

		/** If `level` is null, the transfer is an unmeasured warm-up. */
		function runNewPromptTransfer(tokens: number, level: RunningLevel | null) {
			const prompt = buildPrompt(tokens);
			return runTransfer(context, destination, connector, tokens, async (targetSession, fields, headers = {}) => {
				const sendPrompt = (hooks: Partial<RequestHooks>) =>
					targetSession.sendRequest({prompt, ...fields}, {...hooks, ...oneTokenOptions, headers});
				const intent = {agent: 1, promptTokens: tokens, toDestination: targetSession !== session};
				const reply = level
					? (await level.measure(intent, sendPrompt)).reply
					: await context.warmUp(sendPrompt({signal}));
				targetSession.recordContextOverflow(reply, tokens + 1);
				return reply;
			});
		}

		// Warm up, because the first transfer establishes the connection between the instances.
		const minTokens = Math.min(...sizes);
		if (fitsBothInstances(minTokens)) await runNewPromptTransfer(minTokens, null);

		for (const tokens of sizes) {
			await context.runLevel(planTransferLevel(tokens, step, fitsBothInstances(tokens)), null, async level => {
				for (let repeat = 0; repeat < step.repeats && !level.signal.aborted; repeat++) {
					if (!fitsBothInstances(tokens))
						return level.recordOverContextLength((step.repeats - repeat) * requestsPerTransfer);
					const row = await runNewPromptTransfer(tokens, level);
					if (row) context.recordRow(row);
				}
			});
		}
	},
};
