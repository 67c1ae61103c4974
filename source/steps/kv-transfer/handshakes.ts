import type {HttpClient} from '../../api/http/http.ts';
import type {Completion} from '../../api/protocols/completion.ts';
import {UserError} from '../../base/errors.ts';
import {getByPath, getStringByPath} from '../../base/json.ts';

type HandshakeFields = Record<string, unknown>;

/** The request fields sent to the two vLLM instances for one KV transfer. */
type KvHandshake = {
	prefill: {fields: HandshakeFields; headers: Record<string, string>};
	/** Returns null if the prefill instance offered no blocks. */
	buildPullRequest(prefillResponse: Completion): {fields: HandshakeFields; usageShowsTransfer: boolean} | null;
};

/** Creates the handshake for the transfer with the given `id`. */
export type KvConnector = (id: string) => KvHandshake;

const prefillParams = {do_remote_decode: true, do_remote_prefill: false};

export const createNixlHandshake: KvConnector = () => ({
	prefill: {
		headers: {},
		fields: {
			kv_transfer_params: {
				...prefillParams,
				remote_engine_id: null,
				remote_block_ids: null,
				remote_host: null,
				remote_port: null,
			},
		},
	},
	buildPullRequest({json}) {
		const transferParams = getByPath(json, 'kv_transfer_params');
		if (!getByPath(transferParams, 'do_remote_prefill')) return null;
		// vLLM releases that include this field report the prefill instance's cache hits as the decode instance's cached
		// tokens.
		const usageShowsTransfer = getByPath(transferParams, 'remote_prefill_cached_tokens') === undefined;
		return {fields: {kv_transfer_params: transferParams}, usageShowsTransfer};
	},
});

/**
 * With Mooncake the prefill instance returns no transfer parameters: the client sends the transfer id to both
 * instances. An incomplete handshake can crash them.
 */
export async function createMooncakeConnector(bootstrapHttp: HttpClient): Promise<KvConnector> {
	const {origin} = bootstrapHttp.address;
	const {json, error} = await bootstrapHttp.get('/query');
	const [rank, engine] = Object.entries(json ?? {})[0] ?? [];
	const remote_engine_id = getStringByPath(engine, 'engine_id');
	if (!remote_engine_id || !/^\d+$/.test(rank ?? '')) {
		throw new UserError(
			`No Mooncake bootstrap server at ${origin} (${error ?? 'it lists no engine'}).\nStart the instance at --url with MooncakeConnector, or give its port with --set bootstrap_port=N.`,
			'server',
		);
	}
	const decodeParams = {
		do_remote_decode: false,
		do_remote_prefill: true,
		remote_engine_id,
		remote_bootstrap_addr: origin,
	};
	return transfer_id => ({
		prefill: {
			fields: {kv_transfer_params: {...prefillParams, transfer_id}},
			headers: {'x-data-parallel-rank': String(rank)},
		},
		buildPullRequest: () => ({fields: {kv_transfer_params: {...decodeParams, transfer_id}}, usageShowsTransfer: true}),
	});
}

export const mooncakeBootstrapPort = 8998;
