import {IncomingMessage, ServerResponse} from 'node:http';
import type {Duplex} from 'node:stream';
import {getDeclaredBodyLength} from './headers.ts';

const upgradeRequested = Symbol('asksToSwitch');

/**
 * Declines h2c upgrades: Java's HTTP client and `curl --http2` offer one on an ordinary request, whose body Node would
 * then leave unparsed. Node's server sets `upgrade` and reads it back to choose the event for a request.
 */
export class ProxyIncomingMessage extends IncomingMessage {
	declare [upgradeRequested]: boolean;

	set upgrade(isRequested: boolean) {
		this[upgradeRequested] = isRequested;
	}

	get upgrade(): boolean {
		if (!this[upgradeRequested]) return false;
		return this.method === 'CONNECT' || (getDeclaredBodyLength(this) === 0 && this.headers.upgrade !== 'h2c');
	}
}

/**
 * Creates a response for an upgrade request that is not upgraded, because Node provides only the socket for such a
 * request.
 */
export function createSocketResponse(request: IncomingMessage): ServerResponse {
	const {socket} = request;
	const response = new ServerResponse(request);
	response.shouldKeepAlive = false;
	response.assignSocket(socket);
	response.on('finish', () => socket.destroySoon());
	socket.on('drain', () => response.emit('drain'));
	socket.on('error', () => socket.destroy());
	socket.on('end', () => socket.readableFlowing === null && socket.destroy());
	return response;
}

function pipeSocket(source: Duplex, destination: Duplex): void {
	source.on('error', () => source.destroy());
	source.on('close', () => destination.end(() => destination.destroy()));
	source.pipe(destination);
}

/** Pipes bytes in both directions until either side closes. */
export function joinSockets(client: Duplex, server: Duplex): void {
	pipeSocket(client, server);
	pipeSocket(server, client);
}
