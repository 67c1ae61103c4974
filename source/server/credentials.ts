import {unescape as percentDecoded} from 'node:querystring';
import type {ServerAddress} from '../api/http/address.ts';
import {findPathSecrets} from '../api/http/path-secrets.ts';
import {createRedactor, type Redactor} from '../api/http/secrets.ts';
import {extractExtraBodySecrets} from './extra-body.ts';
import type {JsonFields} from './optional-fields.ts';

/** A user-supplied value with the name of its header, query parameter or field. */
type NamedUserValue = [name: string, value: string];

/** A value whose name matches is redacted even if it equals the model name. */
const credentialNamePattern = /auth|cookie|credential|passw|secret|token|api.?key|^key$/i;

/** A user name of at least this length is treated as an API key, as in `KEY:x@host`. */
const minKeyLikeUserLength = 16;

/** A shorter part of a value, such as a cookie's `true`, is more often a common word than a secret. */
const minPartLength = 6;

/** Returns the secret parts of `user:password`. */
function extractLoginSecrets(login: string): string[] {
	const [user = '', ...passwordParts] = login.split(':');
	const password = passwordParts.join(':');
	return password === '' || user.length >= minKeyLikeUserLength ? [user, password] : [password];
}

/**
 * Returns `value` and the parts that a server could extract from it: the token after an auth scheme, and cookie or JSON
 * values.
 */
function expandSecretParts(value: string): string[] {
	const [, scheme = '', token = ''] = /^(\w+) +(\S+)$/.exec(value) ?? [];
	const login = /^basic$/i.test(scheme) ? extractLoginSecrets(Buffer.from(token, 'base64').toString()) : [];
	const assignedValues = [...value.matchAll(/(?:=|":) *"?([^\s"=;,&]+)/g)].map(([, part = '']) => part);
	const isAuthScheme = /^(bearer|basic|token|key|apikey)$/i.test(scheme);
	return [
		value,
		...(isAuthScheme ? [token] : []),
		...login,
		...assignedValues.filter(part => part.length >= minPartLength),
	];
}

/** Returns each query value both raw and percent-decoded. A parameter without a value may itself be the API key. */
function extractQueryValues(query: string): NamedUserValue[] {
	return query
		.slice(1)
		.split('&')
		.flatMap(parameter => {
			const equalsIndex = parameter.indexOf('=');
			const name = parameter.slice(0, Math.max(0, equalsIndex));
			const rawValue = parameter.slice(equalsIndex + 1);
			const encodings = [rawValue, percentDecoded(rawValue), percentDecoded(rawValue.replaceAll('+', ' '))];
			return encodings.map((encoding): NamedUserValue => [name, encoding]);
		});
}

export type SecretSources = {
	keys: (string | undefined)[];
	headers: Record<string, string>;
	addresses: ServerAddress[];
	extraBody: JsonFields;
	/** The value of --model. */
	model: string | undefined;
};

/** Creates a redactor for every user-supplied value that could be a credential. */
export function createRedactorFromSources({keys, headers, addresses, extraBody, model = ''}: SecretSources): Redactor {
	const logins = addresses.flatMap(({credentials}) => credentials ?? []);
	const userValues: NamedUserValue[] = [
		...Object.entries(headers),
		...addresses.flatMap(({query}) => extractQueryValues(query)),
		...addresses.flatMap(({path}) => findPathSecrets(path).map((segment): NamedUserValue => ['path', segment])),
		...extractExtraBodySecrets(extraBody).map(({path, text}): NamedUserValue => [path, text]),
	];
	const credentials = userValues.filter(([name]) => credentialNamePattern.test(name));
	const otherValues = userValues.filter(([name, value]) => !credentialNamePattern.test(name) && !model.includes(value));
	const redactor = createRedactor(
		[
			...keys.flatMap(key => key ?? []),
			...logins.flatMap(login => [...extractLoginSecrets(login), Buffer.from(login).toString('base64')]),
			...credentials.flatMap(([, value]) => expandSecretParts(value)),
		],
		otherValues.flatMap(([, value]) => expandSecretParts(value)),
	);
	if (model) redactor.allowModel(model);
	return redactor;
}
