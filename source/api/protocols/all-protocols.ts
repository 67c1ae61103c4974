import {chatProtocol} from './chat.ts';
import {messagesProtocol} from './messages.ts';
import type {Protocol} from './protocol.ts';
import {responsesProtocol} from './responses.ts';

export const protocols: Protocol[] = [chatProtocol, messagesProtocol, responsesProtocol];

/** Returns the protocol of a request path, ignoring its base path and query. */
export function findProtocolByPath(path: string): Protocol | undefined {
	const normalizedPath = path.replace(/\/*(\?.*)?$/, '');
	return protocols.find(protocol => normalizedPath.endsWith(protocol.path));
}
