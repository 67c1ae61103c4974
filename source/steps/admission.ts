import {findAdmissionLimit} from '../api/protocols/admission-limits.ts';
import type {RequestRecord} from '../schema/request.ts';
import type {Advice} from '../schema/server.ts';

const listLimits = (requests: RequestRecord[]) =>
	new Set(requests.filter(({fault}) => fault === 'rate_limited').map(({error}) => findAdmissionLimit(error)));

/** Which limits rejected `requests`: an engine's setting, or else the HTTP status. */
export function describeAdmissionLimits(requests: RequestRecord[]): string {
	const descriptions = requests
		.filter(({fault}) => fault === 'rate_limited')
		.map(({error, http_status}) => findAdmissionLimit(error) ?? (http_status === 429 ? 'HTTP 429' : 'a rate limit'));
	return [...new Set(descriptions)].join(' and ');
}

/** How to raise each limit that rejected one of `requests`. A limit that no engine names is taken to be a gateway's. */
export function buildAdmissionAdvice(requests: RequestRecord[], {liftRateLimit}: Advice): string {
	const sentences = [...listLimits(requests)].map(setting => (setting ? `Raise ${setting}.` : liftRateLimit));
	return sentences.join(' ') || liftRateLimit;
}
