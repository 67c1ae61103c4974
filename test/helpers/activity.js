// Tracks this process's pending I/O. The virtual clock advances only when none is pending.
import {subscribe} from 'node:diagnostics_channel';
import {Socket} from 'node:net';
import {Gunzip} from 'node:zlib';

/**
 * Byte counts of every socket in this process, client and server side. Bytes written but not yet read are in flight.
 */
const sockets = new Map();
const closedSocketBytes = {written: 0, read: 0};

/**
 * Reads the counts from the TCP handle, so that both ends of a TLS connection count the same bytes, including the
 * handshake.
 */
function updateByteCounts(socket, byteCounts) {
	const handle = socket._handle?._parent ?? socket._handle;
	if (!handle) return;
	byteCounts.written = handle.bytesWritten;
	byteCounts.read = handle.bytesRead;
}

function trackSocket(socket) {
	if (!sockets.has(socket)) sockets.set(socket, {written: 0, read: 0});
}

// Node's diagnostics channel for client sockets omits TLS sockets.
const {connect, destroy} = Socket.prototype;
Socket.prototype.connect = function (...args) {
	trackSocket(this);
	return connect.apply(this, args);
};
Socket.prototype.destroy = function (...args) {
	const byteCounts = sockets.get(this);
	if (byteCounts) {
		updateByteCounts(this, byteCounts);
		closedSocketBytes.written += byteCounts.written;
		closedSocketBytes.read += byteCounts.read;
		sockets.delete(this);
	}
	return destroy.apply(this, args);
};
subscribe('net.server.socket', ({socket}) => trackSocket(socket));

/** `mark` changes whenever a socket opens, closes, writes or reads. `unread` is bytes written minus bytes read. */
export function getSocketActivity() {
	let {written: bytesWritten, read: bytesRead} = closedSocketBytes;
	for (const [socket, byteCounts] of sockets) {
		updateByteCounts(socket, byteCounts);
		bytesWritten += byteCounts.written;
		bytesRead += byteCounts.read;
	}
	return {mark: bytesWritten + bytesRead + sockets.size, unread: bytesWritten - bytesRead};
}

/**
 * Node does not list compression among its active resources, so `_transform`, which every zlib stream inherits, is
 * patched.
 */
const activeZlibStreams = new Set();
const zlibPrototype = Object.getPrototypeOf(Object.getPrototypeOf(Gunzip.prototype));
const {_transform: transform} = zlibPrototype;
zlibPrototype._transform = function (chunk, encoding, callback) {
	activeZlibStreams.add(this);
	transform.call(this, chunk, encoding, error => {
		activeZlibStreams.delete(this);
		callback(error);
	});
};

/** Ignores streams that are destroyed or blocked by backpressure. */
function isCompressing() {
	for (const stream of activeZlibStreams) {
		if (stream.destroyed) activeZlibStreams.delete(stream);
		else if (stream.readableLength < stream.readableHighWaterMark) return true;
	}
	return false;
}

/**
 * The first `fetch` waits for its WebAssembly HTTP parser to compile, which Node does not list as an active resource.
 */
let pendingCompilationCount = 0;
for (const name of ['compile', 'instantiate']) {
	const originalMethod = WebAssembly[name];
	WebAssembly[name] = (...args) => {
		pendingCompilationCount++;
		return originalMethod(...args).finally(() => pendingCompilationCount--);
	};
}

/** Vitest's main process compiles each imported file. This is the state that `vi.dynamicImportSettled` reads. */
function isImporting() {
	const {resolvingModules, evaluatedModules} = globalThis.__vitest_worker__;
	if (resolvingModules.size > 0) return true;
	for (const module of evaluatedModules.idToModuleMap.values()) if (module.promise && !module.evaluated) return true;
	return false;
}

/**
 * Matches file, DNS and connect requests. A write blocked by backpressure may never finish, and is counted by
 * `getSocketActivity` instead.
 */
const isPendingRequest = resource => /Req|Connect/.test(resource);

/** Whether the operating system, the thread pool or vitest has pending work for this process. */
export const hasPendingWork = () =>
	pendingCompilationCount > 0 ||
	process.getActiveResourcesInfo().some(isPendingRequest) ||
	isCompressing() ||
	isImporting();
