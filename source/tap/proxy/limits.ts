const mebibyte = 2 ** 20;

/** A request that exceeds these limits is forwarded but not measured. Documented in docs/tap.md. */
export const captureLimits = {
	/** Applies both to the transmitted size and to the decompressed size. */
	requestBytes: 32 * mebibyte,
	/** Parsing and hashing take heap for each JSON value of a request, however few bytes it has. */
	requestJsonValues: 250_000,
	responseBytes: 64 * mebibyte,
	/** In a response that is not streamed, or in one event. */
	replyJsonValues: 1_000_000,
	/** Captured data that the measuring side has not yet received. */
	backlogBytes: 64 * mebibyte,
};
export type CaptureLimits = typeof captureLimits;

/** A request with larger headers is rejected. */
export const maxRequestHeaderBytes = 128 * 1024;

/** High-water mark for reading a body ahead of its consumer. A 100K-token prompt passes without backpressure. */
export const readAheadBytes = 512 * 1024;
