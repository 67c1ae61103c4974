import {getByPath} from '../../base/json.ts';
import {extractErrorMessage} from './transport-errors.ts';

/**
 * Truncation limit: an error body may go on to echo the entire request, whose text must not be mistaken for the
 * server's message.
 */
const maxMessageLength = 500;

/**
 * Returns an error's message with its code and type, which are often more specific. OpenRouter forwards a provider's
 * error as `metadata.raw`.
 */
export function extractErrorDetails(body: unknown): string {
	const labeledFields = ['code', 'type', 'error_type', 'metadata.raw'].flatMap(path => {
		const value = getByPath(body, `error.error.${path}`) ?? getByPath(body, `error.${path}`) ?? getByPath(body, path);
		return typeof value === 'string' || typeof value === 'number' ? `${path} ${value}` : [];
	});
	return [extractErrorMessage(body), ...labeledFields].map(text => text.slice(0, maxMessageLength)).join('\n');
}
