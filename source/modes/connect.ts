import {type Clock, sleep} from '../base/clock.ts';
import {UserError} from '../base/errors.ts';
import {getArrayByPath} from '../base/json.ts';
import {openai} from '../engines/openai.ts';
import {type KvTransferDestination, openDestination} from '../server/destination.ts';
import {ServerUnavailableError, throwIfUnreachable} from '../server/fatal-errors.ts';
import {negotiateFields} from '../server/first-request.ts';
import {identifyServer, type ServerIdentity} from '../server/identify.ts';
import type {ModelProbeOptions} from '../server/model-probe.ts';
import {MetricsMonitor} from '../server/monitor.ts';
import {ServerSession} from '../server/session.ts';
import {openTarget, type Target} from '../server/target.ts';
import type {RunOptions} from './options.ts';
import type {Recorder} from './recorder.ts';

/** A job's requirements on the servers. */
export type JobRequirements = {
	/** API used for generation: OpenAI's, the workload's custom API (`own`), or none. */
	api: 'openai' | 'own' | null;
	destination: boolean;
	/** Throws a `UserError` for missing options before any request is sent. */
	validateTarget?(target: Target): void;
};

export type ServerConnection = {
	target: Target;
	session: ServerSession;
	monitor: MetricsMonitor;
	destination: KvTransferDestination | null;
	/** True if the first request, which verifies the API key and the model, has not been sent yet. */
	needsNegotiation: boolean;
};

export type ConnectContext = {recorder: Recorder; clock: Clock; signal: AbortSignal};

/** A server with a custom API may have no model list, or require a different key for it. */
async function identifyCustomApiServer({server: http}: Target, model: string | undefined): Promise<ServerIdentity> {
	const response = await http.get(`${http.address.api}/models`);
	if (response.status === null) throwIfUnreachable(http, response);
	if (getArrayByPath(response.json, 'data').length > 0) return identifyServer(http, model);
	if (!model) throw new UserError(`${http.address.displayUrl} lists no model. Name it with --model.`);
	const {headers} = response;
	return {
		engine: openai,
		simulated: 'x-turnscope-simulated' in headers,
		listing: {http, headers, entry: undefined, entries: [], model, mayLoadModel: false},
	};
}

/** Discovers the server, its model and its metrics. With `--wait`, retries until the model responds. */
export async function connectToServer(
	options: RunOptions,
	requirements: JobRequirements,
	{recorder, clock, signal}: ConnectContext,
): Promise<ServerConnection> {
	const {timeout_s, wait_s} = options;
	const {model, extraBody} = options.target;
	const deadline_s = clock.now() + (wait_s ?? 0);
	const usesChatApi = requirements.api === 'openai';
	const probeOptions: ModelProbeOptions = {
		timeout_s,
		onLoading() {
			recorder.phase = 'waiting for the first response';
			recorder.isAwaitingServer = false;
		},
	};

	async function tryConnect(target: Target) {
		requirements.validateTarget?.(target);
		const identity = await (requirements.api === 'own'
			? identifyCustomApiServer(target, model)
			: identifyServer(target.server, model, requirements.api === null, usesChatApi ? probeOptions : undefined));
		const session = new ServerSession(identity, {timeout_s, extraBody, readsBuckets: options.job.type === 'watch'});
		if (wait_s !== undefined) await negotiateFields(session, {mustSucceed: true});
		await session.refreshServerInfo();
		const monitor = new MetricsMonitor(session, target.metrics);
		await monitor.open();
		const destinationHttp = requirements.destination && target.destination;
		const destination = destinationHttp ? await openDestination(destinationHttp, session) : null;
		return {target, session, monitor, destination, needsNegotiation: usesChatApi && wait_s === undefined};
	}

	for (;;) {
		let target: Target | undefined;
		try {
			target = await openTarget(options.target, {clock, signal});
			const connection = await tryConnect(target);
			recorder.isAwaitingServer = false;
			return connection;
		} catch (error) {
			target?.close();
			if (!(error instanceof ServerUnavailableError) || signal.aborted || wait_s === undefined) throw error;
			if (clock.now() >= deadline_s)
				throw new ServerUnavailableError(`Gave up after ${wait_s} s. ${error.problem}`, 'Allow longer with --wait.');
			recorder.phase = 'waiting for the server';
			recorder.isAwaitingServer = true;
			await sleep(clock, Math.min(0.5, deadline_s - clock.now()), signal);
		}
	}
}
