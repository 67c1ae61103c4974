import type {IncomingMessage, ServerResponse} from 'node:http';
import {protocols} from '../../api/protocols/all-protocols.ts';
import {chatProtocol} from '../../api/protocols/chat.ts';
import {type ProxyRejection, stripQuery} from './route.ts';

/** Sends the tap's own error response, in the error format of the API that the path belongs to. */
export function rejectRequest(
	request: IncomingMessage,
	response: ServerResponse,
	{status, message}: ProxyRejection,
): void {
	// Matches by substring, because a path such as /v1/messages/count_tokens also belongs to an API.
	const path = stripQuery(request.url ?? '');
	const protocol = protocols.find(candidate => path.includes(candidate.path)) ?? chatProtocol;
	const body = JSON.stringify(protocol.buildErrorBody(status, message));
	response.writeHead(status, {'content-type': 'application/json', 'content-length': Buffer.byteLength(body)}).end(body);
}
