import {evaluateRules} from '../../schema/rule.ts';
import type {StepKind} from '../kind.ts';
import {buildTransferClaims} from './claims.ts';
import {kvTransferRules} from './findings.ts';
import {buildKvTransferSections} from './page.ts';
import type {KvTransferFields, KvTransferRecords} from './schema.ts';
import {summarizeKvTransferStep} from './summary.ts';

export const kvTransferKind: StepKind<KvTransferFields, KvTransferRecords> = {
	name: 'kv-transfer',
	createEmptyFields: () => ({kv_transfers: []}),
	summarize: summarizeKvTransferStep,
	listSectionSteps: result => result.kv_transfers,
	buildSections: buildKvTransferSections,
	detectFindings: context => evaluateRules(kvTransferRules, context),
	buildClaims: ({kv_transfers}) => kv_transfers.flatMap(buildTransferClaims),
};
