import {getErrorCode, getErrorMessage} from '../../base/errors.ts';
import {getStringByPath} from '../../base/json.ts';

/** Errors of kind `local` originate on the client host and say nothing about the server. */
export type TransportError = {
	kind: 'network' | 'local' | 'timeout' | 'aborted' | 'unreadable';
	message: string;
	/** Whether `message` already includes a remediation. */
	hasRemediation?: boolean;
};

const networkErrorMessages: Record<string, string> = {
	ECONNREFUSED: 'connection refused',
	ECONNRESET: 'the server closed the connection',
	EPIPE: 'the server closed the connection',
	UND_ERR_SOCKET: 'the server closed the connection',
	ENOTFOUND: 'no such host',
	EAI_AGAIN: 'the host name could not be looked up',
	EHOSTUNREACH: 'no route to the host',
	ENETUNREACH: 'no route to the host',
	ETIMEDOUT: 'the connection timed out',
};

const notHttpsErrorCodes = ['ERR_SSL_WRONG_VERSION_NUMBER', 'ERR_SSL_PACKET_LENGTH_TOO_LONG'];

/** A cleartext HTTP/2 server answers with a SETTINGS or GOAWAY frame on stream 0, which undici's parser error carries. */
function isHttp2Only(error: unknown): boolean {
	if (getErrorCode(error) === 'ERR_SSL_TLSV1_ALERT_NO_APPLICATION_PROTOCOL') return true;
	const data = getStringByPath(error, 'data') ?? '';
	const frameType = data.charCodeAt(3);
	return data.startsWith('\0\0') && (frameType === 4 || frameType === 7);
}

const createErrorWithRemediation = (cause: string, remediation: string): TransportError => ({
	kind: 'network',
	message: `${cause}; ${remediation}`,
	hasRemediation: true,
});

const localErrorMessages: Record<string, string> = {
	EMFILE: "turnscope reached this machine's limit of open files; raise it with ulimit -n, or run fewer agents",
	ENFILE: 'this machine has no file handles left; run fewer agents',
};

export function toTransportError(thrown: unknown): TransportError {
	// A host with several addresses produces one error per address.
	const error: unknown = thrown instanceof AggregateError ? thrown.errors[0] : thrown;
	const code = getErrorCode(error) ?? '';
	const localMessage = localErrorMessages[code];
	if (localMessage) return {kind: 'local', message: localMessage, hasRemediation: true};
	if (notHttpsErrorCodes.includes(code))
		return createErrorWithRemediation('the server does not speak HTTPS', 'try http://');
	if (isHttp2Only(error)) {
		return createErrorWithRemediation(
			'the server accepts only HTTP/2',
			'enable HTTP/1.1 on it, or on a proxy in front of it',
		);
	}
	if (/^Proxy .*\(407\)/.test(getErrorMessage(error))) {
		return createErrorWithRemediation(
			'the proxy requires authentication',
			'put user:password@ in its variable, or set NO_PROXY',
		);
	}
	if (/CERT|SELF_SIGNED|LEAF_SIGNATURE/.test(code)) {
		const certificateFix = code.includes('ALTNAME') ? 'use a name that it lists' : 'trust its CA with --ca-file FILE';
		const remediation = `${certificateFix}, or skip the check with --insecure`;
		return createErrorWithRemediation(`its certificate is not trusted (${getErrorMessage(error)})`, remediation);
	}
	// The message of an OpenSSL error is a dump of its error stack.
	if (code.startsWith('ERR_SSL_'))
		return {kind: 'network', message: `TLS error: ${getStringByPath(error, 'reason') ?? code}`};
	return {kind: 'network', message: networkErrorMessages[code] ?? getErrorMessage(error)};
}

/** Extracts the message from an error body in any of the formats that servers use. */
export function extractErrorMessage(body: unknown): string {
	if (typeof body !== 'object' || body === null) return String(body ?? '');
	const {error, message, detail, src} = body as Record<string, unknown>;
	const innerError = error || message || detail;
	if (!innerError) return JSON.stringify(body);
	// A proxy may tag its own errors with `src` to distinguish them from the engine's.
	return typeof src === 'string' ? `${extractErrorMessage(innerError)} (from ${src})` : extractErrorMessage(innerError);
}
