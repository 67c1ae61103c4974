import type {StepKind} from '../kind.ts';
import {buildIntegrityClaims} from './claims.ts';
import {detectIntegrityFailures} from './findings.ts';
import {buildFingerprintSections, fingerprintLevelName} from './fingerprint-page.ts';
import {buildIntegrityObservations} from './gate.ts';
import {buildIntegritySections} from './page.ts';
import type {IntegrityFields, IntegrityRecords} from './schema.ts';
import {summarizeIntegrityStep} from './summary.ts';

export const integrityKind: StepKind<IntegrityFields, IntegrityRecords> = {
	name: 'integrity',
	createEmptyFields: () => ({integrity: [], fingerprint: null}),
	summarize: summarizeIntegrityStep,
	listSectionSteps: ({integrity, fingerprint}) => [...integrity, ...(fingerprint ? [fingerprint] : [])],
	buildSections: result => [...buildIntegritySections(result), ...buildFingerprintSections(result)],
	detectFindings: detectIntegrityFailures,
	buildGateObservations: buildIntegrityObservations,
	buildClaims: buildIntegrityClaims,
	// A concurrency limit only reduces the number of responses in a fingerprint.
	expectsRejections: (_, level) => level.name === fingerprintLevelName,
	hidesRequests: true,
};
