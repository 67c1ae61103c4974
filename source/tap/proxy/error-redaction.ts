/** Keeps a key in `--url` from the tap's clients: a server can echo the requested path in an error or a redirect. */
import type {ServerAddress} from '../../api/http/address.ts';
import {findPathSecrets} from '../../api/http/path-secrets.ts';
import {createRedactorFromSources} from '../../server/credentials.ts';
import {decompressBody} from './decompress.ts';
import type {HeaderEntry} from './headers.ts';

/** A larger error body, before or after decompression, is withheld. */
const maxErrorBytes = 2 ** 20;

/** An error inside a successful response. Generated text cannot match, because JSON escapes its quotes and newlines. */
const embeddedErrorPattern = /"error"\s*:\s*[{"]|^(event: ?error|error:)/m;

/** Replaces secrets in Latin-1 text, which has one character per byte, and preserves its length. */
export type SecretMasker = (text: string) => string;

/** Returns null if `server` has no key in its path and no login. */
export function createSecretMasker(server: ServerAddress): SecretMasker | null {
	if (server.credentials === null && findPathSecrets(server.path).length === 0) return null;
	const addresses = [{...server, query: ''}];
	return createRedactorFromSources({keys: [], headers: {}, addresses, extraBody: {}, model: undefined}).maskSecrets;
}

/** Masks a chunk of a successful response if it contains an error. */
export function maskEmbeddedError(bytes: Buffer, maskSecrets: SecretMasker): Buffer {
	const text = bytes.toString('latin1');
	const errorIndex = text.search(embeddedErrorPattern);
	return errorIndex < 0
		? bytes
		: Buffer.from(text.slice(0, errorIndex) + maskSecrets(text.slice(errorIndex)), 'latin1');
}

/** Buffers a response with a status of 300 or more, because a secret can span its chunks or be compressed. */
export class BufferedErrorResponse {
	readonly #chunks: Buffer[] = [];
	#byteCount = 0;

	constructor(
		readonly status: number,
		readonly reason: string,
		readonly headers: HeaderEntry[],
		readonly maskSecrets: SecretMasker,
	) {}

	addChunk(bytes: Buffer): void {
		this.#byteCount += bytes.length;
		if (this.#byteCount <= maxErrorBytes) this.#chunks.push(bytes);
	}

	/** Returns the masked response, uncompressed. Rejects if the body cannot be inspected. */
	async buildMaskedResponse(): Promise<{reason: string; headers: HeaderEntry[]; body: Buffer}> {
		const encoding = this.headers.find(([name]) => /^content-encoding$/i.test(name))?.[1];
		if (this.#byteCount > maxErrorBytes) throw new Error(`the body exceeds ${maxErrorBytes} bytes`);
		if (encoding && !/^(gzip|deflate|br|zstd|identity)$/i.test(encoding)) throw new Error('unknown content encoding');
		const parts: Buffer[] = [];
		const reads = this.#chunks.map(bytes => ({bytes, at_s: 0}));
		await decompressBody(encoding, reads, maxErrorBytes, bytes => parts.push(bytes));
		const body = Buffer.from(this.maskSecrets(Buffer.concat(parts).toString('latin1')), 'latin1');
		const headers = this.headers
			.filter(([name]) => !/^content-(encoding|length)$/i.test(name))
			.map(([name, value]): HeaderEntry => [name, this.maskSecrets(value)]);
		return {reason: this.maskSecrets(this.reason), headers: [...headers, ['Content-Length', `${body.length}`]], body};
	}
}
