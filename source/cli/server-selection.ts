import {isSameServer, parseAddress, type ServerAddress} from '../api/http/address.ts';
import type {Flags} from './flags.ts';
import type {Host} from './host.ts';

export const parseOptionalAddress = (source: string, text: string | undefined): ServerAddress | null =>
	text ? parseAddress(text, source) : null;

type ServerSelection = {
	/** Null if the default local ports are to be tried. */
	server: ServerAddress | null;
	key: string | undefined;
	/** The key, unless it is `OPENAI_API_KEY`, which is sent only to the server at `OPENAI_BASE_URL`. */
	explicitKey: string | undefined;
};

/** Selects the server and its API key from `flags` and environment variables. */
export function resolveServerAndKey(flags: Flags, {environment}: Host): ServerSelection {
	const explicitServer =
		parseOptionalAddress('--url', flags.url) ?? parseOptionalAddress('TURNSCOPE_URL', environment.TURNSCOPE_URL);
	const isOpenaiBaseUsed = !explicitServer || URL.canParse(environment.OPENAI_BASE_URL ?? '');
	const openaiBase = isOpenaiBaseUsed ? parseOptionalAddress('OPENAI_BASE_URL', environment.OPENAI_BASE_URL) : null;
	const server = explicitServer ?? openaiBase;
	const explicitKey = (flags['api-key'] ?? environment.TURNSCOPE_API_KEY)?.trim() || undefined;
	const openaiKey = server && openaiBase && isSameServer(server, openaiBase) ? environment.OPENAI_API_KEY : undefined;
	return {server, key: explicitKey ?? (openaiKey?.trim() || undefined), explicitKey};
}
