/** The compact form in which a result stores top logprobs. It holds hashes, so no text from the server is saved. */
import {crc32} from 'node:zlib';
import {clampToRange} from '../../base/statistics.ts';

/** One output position. Tokens are identified by `hashToken`. */
export type TokenPosition = {
	/** The generated token. */
	token: number;
	/** The probabilities of the most likely tokens. Empty if the server reported none for this position. */
	probabilities: Map<number, number>;
};

const hashBytes = 3;
const entryBytes = hashBytes + 2;
const stepsPerNat = 1000;

/** Some engines return raw vocabulary entries, in which these characters stand for a space or a line break. */
const decodeWhitespace = (text: string) => text.replaceAll(/[Ġ▁]/g, ' ').replaceAll('Ċ', '\n');

export const hashToken = (text: string): number => crc32(decodeWhitespace(text)) % 2 ** (8 * hashBytes);

export function encodePosition({token, probabilities}: TokenPosition): string {
	const bytes = Buffer.alloc(hashBytes + probabilities.size * entryBytes);
	let offset = bytes.writeUIntBE(token, 0, hashBytes);
	for (const [topToken, probability] of probabilities) {
		offset = bytes.writeUIntBE(topToken, offset, hashBytes);
		offset = bytes.writeUInt16BE(clampToRange(Math.round(-Math.log(probability) * stepsPerNat), 0, 0xffff), offset);
	}
	return bytes.toString('base64');
}

/** Ignores an incomplete trailing entry, so that a damaged file yields fewer probabilities instead of an exception. */
export function decodePosition(text: string): TokenPosition {
	const bytes = Buffer.from(text, 'base64');
	const probabilities = new Map<number, number>();
	for (let offset = hashBytes; offset + entryBytes <= bytes.length; offset += entryBytes) {
		const logprob = -bytes.readUInt16BE(offset + hashBytes) / stepsPerNat;
		probabilities.set(bytes.readUIntBE(offset, hashBytes), Math.exp(logprob));
	}
	return {token: bytes.length < hashBytes ? Number.NaN : bytes.readUIntBE(0, hashBytes), probabilities};
}
