/**
 * The handshakes were not compared with real servers. A prompt can be claimed once, within 30 s, and the producer holds
 * no blocks meanwhile.
 */
import {randomUUID} from 'node:crypto';
import {EventEmitter, once} from 'node:events';
import {type IncomingMessage, request} from 'node:http';
import {json} from 'node:stream/consumers';
import * as z from 'zod';
import {getErrorMessage} from '../base/errors.ts';
import type {AcceptedRequest, SimulatedEngine} from './engine.ts';
import {HttpError, type IncomingRequest, type RouteTable, validateBody} from './http.ts';

export const transferSchema = z.object({
	do_remote_decode: z.boolean().nullish(),
	do_remote_prefill: z.boolean().nullish(),
	remote_engine_id: z.string().nullish(),
	remote_request_id: z.string().nullish(),
	remote_host: z.string().nullish(),
	remote_port: z.int().nullish(),
	/** `transfer_id` and `remote_bootstrap_addr` occur only in Mooncake's handshake. */
	transfer_id: z.string().nullish(),
	remote_bootstrap_addr: z.string().nullish(),
});
type KvTransferParams = z.infer<typeof transferSchema>;

const pullSchema = z.object({engine: z.string(), id: z.string(), digest: z.number(), wait: z.boolean()});

const lease_s = 30;

/** The source address comes from the request, so any non-loopback host is rejected. */
function resolveSourceUrl({remote_bootstrap_addr, remote_host, remote_port}: KvTransferParams): URL {
	const source = new URL('/kv/pull', remote_bootstrap_addr ?? `http://${remote_host}:${remote_port}`);
	if (!['127.0.0.1', 'localhost'].includes(source.hostname)) throw new Error('the source is not on 127.0.0.1');
	source.hostname = '127.0.0.1';
	return source;
}

/**
 * Both ends of a KV transfer. The decode instance claims a prompt from the prefill instance over HTTP, then sleeps for
 * the transfer time.
 */
export class SimulatedKvConnector {
	private readonly engineId = randomUUID();
	private readonly leases = new Map<string, {digest: number; claimed: AbortController}>();
	private readonly offerEvents = new EventEmitter().setMaxListeners(0);

	constructor(private readonly engine: SimulatedEngine) {}

	get routes(): RouteTable {
		if (!this.engine.settings.kv_connector) return {};
		return {
			'GET /query': () => ({0: {engine_id: this.engineId}}),
			'POST /kv/pull': incoming => this.handlePull(incoming),
		};
	}

	/** After a prefill: creates a lease on the prompt and returns the response's `kv_transfer_params`. */
	offer(transfer: KvTransferParams, {prompt, replies}: AcceptedRequest, port: number | undefined): object | null {
		const {settings, counters} = this.engine;
		if (!settings.kv_connector || !transfer.do_remote_decode || replies[0]?.finish !== 'length') return null;
		const id = transfer.transfer_id ?? randomUUID();
		const claimed = new AbortController();
		this.leases.set(id, {digest: prompt.digest, claimed});
		void this.engine.sleep(lease_s, claimed.signal).then(() => {
			if (claimed.signal.aborted) return;
			this.leases.delete(id);
			if (!transfer.transfer_id) counters.nixl.expired++;
		});
		this.offerEvents.emit(`offer ${id}`);
		if (transfer.transfer_id) return null;
		return {
			do_remote_prefill: true,
			do_remote_decode: false,
			remote_engine_id: this.engineId,
			remote_request_id: id,
			remote_block_ids: [Array.from({length: Math.ceil(prompt.length / settings.block_size)}, (_, block) => block)],
			remote_num_tokens: prompt.length,
			remote_host: '127.0.0.1',
			remote_port: port,
			tp_size: 1,
		};
	}

	/** Before a decode: fetches the prompt's KV, and resolves to the number of tokens that it covers. */
	async pull(transfer: KvTransferParams, {prompt, entry}: AcceptedRequest, signal: AbortSignal): Promise<number> {
		const {settings, counters, scheduler} = this.engine;
		if (!settings.kv_connector || !transfer.do_remote_prefill) return 0;
		const isNixl = !transfer.transfer_id;
		const missingTokens = prompt.length - scheduler.findCachedBlocks(prompt).length * settings.block_size;
		const bytes = missingTokens * settings.kv_bytes_per_token;
		const seconds = bytes / (settings.kv_gb_s * 1e9 * settings.speed);
		try {
			const id = transfer.transfer_id ?? transfer.remote_request_id;
			const pullRequest = request(resolveSourceUrl(transfer), {method: 'POST', agent: false, signal});
			pullRequest.end(JSON.stringify({engine: transfer.remote_engine_id, id, digest: prompt.digest, wait: !isNixl}));
			const [response] = (await once(pullRequest, 'response')) as [IncomingMessage];
			const {error} = (await json(response)) as {error?: {message: string}};
			if (response.statusCode !== 200) throw new Error(error?.message ?? `status ${response.statusCode}`);
			await this.engine.sleep(seconds, signal);
			signal.throwIfAborted();
		} catch (error) {
			entry.outcome = signal.aborted ? 'aborted' : 'rejected';
			if (isNixl && !signal.aborted) counters.nixl.failed++;
			throw new HttpError(500, `The KV transfer failed: ${getErrorMessage(error)}`);
		}
		if (isNixl) {
			counters.nixl.transfers++;
			counters.nixl.bytes += bytes;
			counters.nixl.seconds += seconds;
		}
		return prompt.length;
	}

	private async handlePull({body, signal}: IncomingRequest): Promise<object> {
		const {engine, id, digest, wait} = validateBody(pullSchema, body);
		if (engine !== this.engineId) throw new HttpError(404, 'remote_engine_id names another engine.');
		// With Mooncake both requests may be sent at once, so the claim can come before the prefill has ended.
		if (wait && !this.leases.has(id)) await once(this.offerEvents, `offer ${id}`, {signal});
		const lease = this.leases.get(id);
		if (!lease) throw new HttpError(404, 'the blocks have expired or were taken already.');
		if (lease.digest !== digest) throw new HttpError(400, 'the two instances got different prompts.');
		lease.claimed.abort();
		this.leases.delete(id);
		return {};
	}
}
