import type {ResponseReader} from './exchange.ts';

const quote = 0x22;
const backslash = 0x5c;
const comma = 0x2c;
const space = 0x20;
const nullFirstByte = 0x6e;
const openBracket = 0x5b;
const closeBracket = 0x5d;
const openBrace = 0x7b;
const closeBrace = 0x7d;

/** Lookbehind size in bytes: enough for a key and the whitespace after it. */
const tailBytes = 64;

/**
 * Forwards a JSON body to `innerReader`, replacing each array whose key ends in `key` with its count of non-null
 * entries. Prompt logprobs reach tens of megabytes, and parsing them would delay the timestamps of other requests.
 */
export function createArrayCountingReader<InnerReader extends ResponseReader>(
	innerReader: InnerReader,
	key: string | undefined,
): InnerReader {
	if (!key) return innerReader;
	const keySuffixPattern = new RegExp(`${key}"\\s*:\\s*$`);
	let tail = '';
	let isInString = false;
	let isEscaped = false;
	/** Nesting depth; greater than 0 inside an array that is being counted. */
	let depth = 0;
	let entryCount = 0;
	let isBeforeEntry = false;

	function forwardBytes(bytes: Buffer): void {
		// Copy the bytes, so that a small slice does not retain the entire read buffer.
		innerReader.read(Buffer.from(bytes), 0);
		tail = (tail + bytes.toString('latin1', Math.max(0, bytes.length - tailBytes))).slice(-tailBytes);
	}

	function readChunk(bytes: Buffer): void {
		let startOffset = 0;
		for (let offset = 0; offset < bytes.length; offset++) {
			const byte = bytes[offset] as number;
			if (isInString) {
				isInString = isEscaped || byte !== quote;
				isEscaped = !isEscaped && byte === backslash;
				continue;
			}
			isInString = byte === quote;
			if (depth === 0) {
				if (byte !== openBracket) continue;
				forwardBytes(bytes.subarray(startOffset, offset));
				startOffset = offset;
				if (!keySuffixPattern.test(tail)) continue;
				depth = 1;
				entryCount = 0;
				isBeforeEntry = true;
				continue;
			}
			if (isBeforeEntry && byte > space) {
				if (byte !== nullFirstByte && byte !== closeBracket) entryCount++;
				isBeforeEntry = false;
			}
			if (byte === comma) isBeforeEntry = depth === 1;
			else if (byte === openBracket || byte === openBrace) depth++;
			else if ((byte === closeBracket || byte === closeBrace) && --depth === 0) {
				forwardBytes(Buffer.from(String(entryCount)));
				startOffset = offset + 1;
			}
		}
		if (depth === 0) forwardBytes(bytes.subarray(startOffset));
	}

	return {...innerReader, read: readChunk};
}
