import {unescape as percentDecoded} from 'node:querystring';
import {escapeRegExp, sanitizeTerminalText, truncateText} from '../../base/text.ts';

/** A server may truncate what it echoes, so any substring of a secret of this length is treated as the secret. */
const ngramLength = 12;
/** A value shorter than this is matched only as a whole word. */
const minSubstringLength = 6;
/**
 * Values up to this length are not redacted: a header value `3` is no secret, and redacting it would corrupt `llama-3`.
 */
const maxIgnoredLength = 2;
const maxTextLength = 20_000;
export const redactionMask = '[hidden]';

export type Redactor = {
	/** Makes server text safe to display and save: one line, of bounded length, with secrets redacted. */
	(text: string, maxLength?: number): string;
	/** Redacts user-provided text, preserving its line breaks, its length and its short words. */
	redactSecrets(text: string): string;
	/** Replaces each character of a secret with `*`, so that the length of `text` is preserved. */
	maskSecrets(text: string): string;
	/** Stops redacting a model name that also appears in a header, the query or a body field. */
	allowModel(name: string): void;
};

/** Escapes non-ASCII characters as Python's json.dumps does. */
const escapeNonAscii = (text: string) =>
	text.replace(/[\u0080-\uFFFF]/g, character => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);

function listEncodings(secret: string): string[] {
	const jsonEscaped = JSON.stringify(secret).slice(1, -1);
	const bytes = Buffer.from(secret);
	return [
		secret,
		sanitizeTerminalText(secret),
		jsonEscaped,
		jsonEscaped.replaceAll('/', '\\/'),
		escapeNonAscii(jsonEscaped),
		// Round-trip through UTF-8 bytes, because encodeURIComponent throws on a lone surrogate.
		encodeURIComponent(bytes.toString()),
		...(secret.length < minSubstringLength ? [] : [bytes.toString('base64')]),
	];
}

const listNgrams = (encoding: string) =>
	Array.from({length: Math.max(1, encoding.length - ngramLength + 1)}, (_, start) =>
		encoding.slice(start, start + ngramLength),
	);

/** Builds the search index: lower-case n-grams with their lengths, and a pattern for short values. */
function buildSecretIndex(secrets: string[]) {
	const encodings = [...new Set(secrets.flatMap(listEncodings))].filter(
		encoding => encoding.trim().length > maxIgnoredLength,
	);
	const ngrams = encodings.filter(encoding => encoding.length >= minSubstringLength).flatMap(listNgrams);
	const shortPatterns = encodings.filter(encoding => encoding.length < minSubstringLength).map(escapeRegExp);
	return {
		ngrams: new Set(ngrams.map(ngram => ngram.toLowerCase())),
		descendingLengths: [...new Set(ngrams.map(ngram => ngram.length))].sort((a, b) => b - a),
		shortValuePattern:
			shortPatterns.length > 0 && new RegExp(`(?<![\\w.])(${shortPatterns.join('|')})(?!\\w|\\.\\w)`, 'g'),
	};
}

/** Returns the parts of `value` that must still be redacted once `model` is public. */
function stripModelName(value: string, model: string): string[] {
	const name = model.toLowerCase();
	const decodedValue = percentDecoded(value).toLowerCase();
	const withoutOwner = name.replace(/^.*\//, '');
	const shortNames = [withoutOwner, name.replace(/:[^:]*$/, ''), withoutOwner.replace(/\.gguf$/, '')];
	if (decodedValue === name || shortNames.includes(decodedValue)) return [];
	// A short substring of the name, such as its vendor. A longer substring could be an API key that the server echoed
	// into the name.
	if (decodedValue.length < ngramLength && name.includes(decodedValue)) return [];
	// A route such as `pool/NAME`. A name shorter than `ngramLength` could occur in a key by chance, and cannot contain
	// an n-gram of the key.
	return name.length < ngramLength ? [value] : value.split(new RegExp(escapeRegExp(model), 'i'));
}

/** `credentials` are always redacted. `otherValues` may also be secret and are redacted unless they name the model. */
export function createRedactor(credentials: string[], otherValues: string[] = []): Redactor {
	const buildIndex = (values: string[]) =>
		buildSecretIndex([...credentials, ...values].filter(secret => secret.length > maxIgnoredLength));
	let hiddenValues = otherValues;
	let index = buildIndex(hiddenValues);

	function allowModel(name: string): void {
		hiddenValues = hiddenValues.flatMap(value => stripModelName(value, name));
		index = buildIndex(hiddenValues);
	}

	/** Replaces each contiguous run of secret n-grams with the result of `getMask`. */
	function replaceSecrets(text: string, getMask: (length: number) => string): string {
		const {ngrams, descendingLengths} = index;
		let redactedText = '';
		let runStart = 0;
		let end = 0;
		const getRunMask = () => (end > 0 ? getMask(end - runStart) : '');
		for (let start = 0; ngrams.size > 0 && start < text.length; start++) {
			const matchLength = descendingLengths.find(length => ngrams.has(text.slice(start, start + length).toLowerCase()));
			if (!matchLength) continue;
			if (start > end || end === 0) {
				redactedText += getRunMask() + text.slice(end, start);
				runStart = start;
			}
			end = Math.min(text.length, Math.max(end, start + matchLength));
		}
		return redactedText + getRunMask() + text.slice(end);
	}

	const redactSecrets = (text: string) => replaceSecrets(text, () => redactionMask);

	function maskSecrets(text: string): string {
		const maskedText = replaceSecrets(text, length => '*'.repeat(length));
		return index.shortValuePattern
			? maskedText.replace(index.shortValuePattern, value => '*'.repeat(value.length))
			: maskedText;
	}

	// Redact before and after sanitizing, which can both remove a secret's first character and join two fragments of a
	// secret.
	function redactServerText(text: string, maxLength = 300): string {
		const sanitizedText = redactSecrets(sanitizeTerminalText(redactSecrets(text.slice(0, maxTextLength))));
		return truncateText(
			(index.shortValuePattern ? sanitizedText.replace(index.shortValuePattern, redactionMask) : sanitizedText).trim(),
			maxLength,
		);
	}

	return Object.assign(redactServerText, {redactSecrets, maskSecrets, allowModel});
}
