const maxHeaderBytes = 14;
const firstControlOpcode = 8;

/** Parses a frame header (RFC 6455, section 5.2). Returns null if `bytes` ends before the payload length does. */
function parseFrameHeader(bytes: Buffer): {frameBytes: number; isMessageEnd: boolean} | null {
	if (bytes.length < 2) return null;
	const flags = bytes.readUInt8(0);
	const lengthCode = bytes.readUInt8(1) & 0x7f;
	const extendedLengthBytes = lengthCode === 127 ? 8 : lengthCode === 126 ? 2 : 0;
	if (bytes.length < 2 + extendedLengthBytes) return null;
	const maskBytes = bytes.readUInt8(1) & 0x80 ? 4 : 0;
	let payloadBytes = lengthCode;
	if (lengthCode === 126) payloadBytes = bytes.readUInt16BE(2);
	if (lengthCode === 127) payloadBytes = Number(bytes.readBigUInt64BE(2));
	return {
		frameBytes: 2 + extendedLengthBytes + maskBytes + payloadBytes,
		isMessageEnd: (flags & 0x80) !== 0 && (flags & 0x0f) < firstControlOpcode,
	};
}

/** Returns a consumer for one direction of a WebSocket, which calls `onMessage` for each data message. It reads no payload. */
export function createMessageCounter(onMessage: () => void): (chunk: Buffer) => void {
	let partialHeader = Buffer.alloc(0);
	/** The start of the next frame header, or of its remainder, relative to the next chunk. */
	let offset = 0;
	return chunk => {
		while (offset < chunk.length) {
			const bytes = Buffer.concat([partialHeader, chunk.subarray(offset, offset + maxHeaderBytes)]);
			const header = parseFrameHeader(bytes);
			offset += (header?.frameBytes ?? bytes.length) - partialHeader.length;
			partialHeader = header ? Buffer.alloc(0) : bytes;
			if (header?.isMessageEnd) onMessage();
		}
		offset -= chunk.length;
	};
}
