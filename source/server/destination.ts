import type {HttpClient} from '../api/http/http.ts';
import {negotiateFields} from './first-request.ts';
import {identifyServer} from './identify.ts';
import {MetricsMonitor} from './monitor.ts';
import {ServerSession} from './session.ts';

/** The second instance of a KV transfer. */
export type KvTransferDestination = {session: ServerSession; monitor: MetricsMonitor};

const destinationFlags = {url: '--dst-url', key: '--dst-api-key', isFirstServer: false};

/** Runs the same checks as for the first server, with error messages that name the --dst-* flags. */
export async function openDestination(
	destinationClient: HttpClient,
	source: ServerSession,
): Promise<KvTransferDestination> {
	const http = {...destinationClient, flags: destinationFlags};
	// Two instances of one model may serve it under different names.
	const identity = await identifyServer(http, source.model).catch(() => identifyServer(http, undefined, true));
	const session = new ServerSession(identity, source.options, source.audit);
	await session.refreshServerInfo();
	await negotiateFields(session, {mustSucceed: true});
	const monitor = new MetricsMonitor(session);
	await monitor.open();
	return {session, monitor};
}
