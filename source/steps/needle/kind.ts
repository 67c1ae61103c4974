import {evaluateRules} from '../../schema/rule.ts';
import type {StepKind} from '../kind.ts';
import {buildNeedleClaims} from './claims.ts';
import {needleRules} from './findings.ts';
import {buildNeedleSections} from './page.ts';
import type {NeedleFields, NeedleRecords} from './schema.ts';
import {summarizeNeedleStep} from './summary.ts';

export const needleKind: StepKind<NeedleFields, NeedleRecords> = {
	name: 'needle',
	createEmptyFields: () => ({long_context: []}),
	summarize: summarizeNeedleStep,
	listSectionSteps: result => result.long_context,
	buildSections: buildNeedleSections,
	detectFindings: context => evaluateRules(needleRules, context),
	buildClaims: ({long_context}) => buildNeedleClaims(long_context),
};
