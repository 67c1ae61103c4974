import type {Drift} from '../schema/drift.ts';
import {computeDrift} from '../steps/integrity/drift.ts';
import type {ServerConfiguration} from './configurations.ts';

/** Among repeats, the first usable fingerprint represents the configuration. */
function findFingerprint({runs}: ServerConfiguration) {
	const fingerprints = runs.flatMap(({result}) => result.fingerprint ?? []);
	return fingerprints.find(fingerprint => !fingerprint.unavailable_reason) ?? fingerprints[0] ?? null;
}

/** Returns null if neither configuration has a fingerprint, or if only one of them is simulated. */
export const compareFingerprints = (before: ServerConfiguration, after: ServerConfiguration): Drift | null =>
	before.representative.result.simulated === after.representative.result.simulated
		? computeDrift(findFingerprint(before), findFingerprint(after))
		: null;

const statusPrecedence: Drift['status'][] = ['changed', 'unknown', 'same'];

export const findWorstDrift = (drifts: (Drift | null)[]): Drift | null =>
	statusPrecedence.flatMap(status => drifts.find(drift => drift?.status === status) ?? [])[0] ?? null;
