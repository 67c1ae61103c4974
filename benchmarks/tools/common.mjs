import {readFileSync} from 'node:fs';
import {join} from 'node:path';

export const readJson = (...path) => JSON.parse(readFileSync(join(...path), 'utf8'));

export const apiPaths = {chat: '/v1/chat/completions', messages: '/v1/messages', responses: '/v1/responses'};

/** `{url: 'x', json: true, quiet: false}` becomes `--url x --json`. */
export const toFlags = options =>
	Object.entries(options).flatMap(([name, value]) => {
		if (typeof value === 'boolean') return value ? [`--${name}`] : [];
		return [`--${name}`, String(value)];
	});
