import {formatPlural} from '../../base/format.ts';
import {computeSum} from '../../base/statistics.ts';
import {createSectionHeader, getRunOrigin} from '../../render/origin.ts';
import type {Section} from '../../render/view-model.ts';
import {formatKl} from './drift-claim.ts';
import type {Fingerprint} from './fingerprint-schema.ts';
import type {IntegrityResult} from './schema.ts';

export const fingerprintLevelName = 'integrity fingerprint';

function describeFingerprint({unavailable_reason, responses, noise_kl}: Fingerprint): string {
	if (unavailable_reason) return `Drift cannot be measured: ${unavailable_reason}.`;
	const positionCount = computeSum(responses.map(({positions}) => positions.length)) ?? 0;
	const noiseText = noise_kl === null ? 'unknown' : `KL ${formatKl(noise_kl)}`;
	return `Saved a fingerprint of ${formatPlural(positionCount, 'position')}; the server's own noise is ${noiseText}.`;
}

/** A fingerprint has no outcome by itself, so it has a section only in a step without tasks. */
export function buildFingerprintSections(result: IntegrityResult): Section[] {
	const {fingerprint, integrity} = result;
	if (!fingerprint || integrity.some(({step}) => step === fingerprint.step)) return [];
	return [
		{
			...createSectionHeader('fingerprint', getRunOrigin(result, fingerprint.step)),
			failed: false,
			summary: {statusColor: null, headline: describeFingerprint(fingerprint), details: []},
			tables: [],
			charts: [],
		},
	];
}
