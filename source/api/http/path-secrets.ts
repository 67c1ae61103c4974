// Detects API keys in a URL's path, where some gateways take them. A key has no name there, so its format decides.

import {hash} from 'node:crypto';
import {unescape as percentDecode} from 'node:querystring';

const credentialName = '(?:(?:api|access|auth)[-_]?)?(?:keys?|tokens?|secret|password)';
const credentialLabel = new RegExp(`^${credentialName}$`, 'i');

const keyPatterns = [
	/^(?:sk|pk|rk|gsk|csk|nvapi|pplx)[-_].{4}/,
	/^(?:hf|xai|key|tok|token|pat|gh[a-z])[-_][a-z\d]{12}/i,
	new RegExp(`(?:^|[;,&])${credentialName}[=:].`, 'i'),
	/[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{16}/i,
	/[a-z\d]{28}/i,
];

/** A shorter segment is redacted only by its label or prefix. */
const minUnlabeledKeyLength = 12;

/** A part of a name: words (`Qwen3Coder`, `SmolLM2`), or a size or an abbreviation (`8x7B`, `A3B`, `int4`, `GGUF`). */
const namePartPattern =
	/^(?:[A-Z]?[a-z]+(?:(?:\d|\d+B)?[A-Z][a-z]{3,})*(?:[A-Z]{2})?\d*|[A-Z]+\d*|\d*|[a-z\d]{1,6}|[A-Z\d]{1,6}|\d+x\d+B)$/;

/** A long segment counts as a key unless it has the form of a model or route name, so an unknown key format is redacted. */
const isUnlabeledKey = (segment: string) =>
	segment.length >= minUnlabeledKeyLength && !segment.split(/[-_.:@ ]/).every(part => namePartPattern.test(part));

function isSecretSegment(encodedSegment: string, index: number, segments: string[]): boolean {
	const segment = percentDecode(encodedSegment);
	if (/^(v\d+)?$/.test(segment)) return false;
	return (
		credentialLabel.test(segments[index - 1] ?? '') ||
		keyPatterns.some(pattern => pattern.test(segment)) ||
		isUnlabeledKey(segment)
	);
}

/** The segments of `path` that may be keys, both percent-encoded and decoded. */
export const findPathSecrets = (path: string): string[] =>
	path
		.split('/')
		.filter(isSecretSegment)
		.flatMap(segment => [segment, percentDecode(segment)]);

/** A 16-bit digest keeps two deployments behind one gateway distinct in `history` and `check`. */
const maskSegment = (segment: string) => `[hidden-${hash('sha256', segment).slice(0, 4)}]`;

export const hasRedactedSegment = (path: string): boolean => /\/\[hidden-[\da-f]{4}]/.test(path);

export const redactPath = (path: string): string =>
	path
		.split('/')
		.map((segment, index, segments) => (isSecretSegment(segment, index, segments) ? maskSegment(segment) : segment))
		.join('/');
