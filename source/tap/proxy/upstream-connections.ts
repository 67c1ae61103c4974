import type {Socket} from 'node:net';
import type {Connection, ConnectionPool} from '../../api/http/connections.ts';
import type {Clock} from '../../base/clock.ts';

/** Some servers close a connection right after a response, without `Connection: close`. Their FIN arrives within this time. */
const minIdleTime_s = 0.1;

/**
 * Keeps at most one idle upstream connection for each client socket, so connections are reused only where the client
 * reuses its own. A request is never retried: after a disconnect, the server may already have processed it.
 */
export class UpstreamConnections {
	readonly #idleByClient = new WeakMap<Socket, {connection: Connection; idleSince_s: number}>();

	constructor(
		private readonly connections: Pick<ConnectionPool, 'open' | 'discard'>,
		private readonly clock: Clock,
	) {}

	acquire(client: Socket): Connection {
		const idle = this.#idleByClient.get(client);
		if (idle && this.clock.now() - idle.idleSince_s >= minIdleTime_s) {
			this.#idleByClient.delete(client);
			return idle.connection;
		}
		this.closeIdle(client);
		return this.connections.open();
	}

	release(client: Socket, connection: Connection): void {
		this.closeIdle(client);
		if (client.destroyed) this.discard(connection);
		else this.#idleByClient.set(client, {connection, idleSince_s: this.clock.now()});
	}

	discard(connection: Connection): void {
		this.connections.discard(connection);
	}

	closeIdle(client: Socket): void {
		const idle = this.#idleByClient.get(client);
		if (idle) this.discard(idle.connection);
		this.#idleByClient.delete(client);
	}
}
