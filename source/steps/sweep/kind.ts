import {evaluateRules} from '../../schema/rule.ts';
import type {StepKind} from '../kind.ts';
import {buildSweepClaims} from './claims.ts';
import {sweepRules} from './findings.ts';
import {buildSweepSections} from './page.ts';
import type {SweepFields, SweepRecords} from './schema.ts';
import {summarizeSweepStep} from './summary.ts';

export const sweepKind: StepKind<SweepFields, SweepRecords> = {
	name: 'sweep',
	createEmptyFields: () => ({sweeps: []}),
	summarize: summarizeSweepStep,
	listSectionSteps: result => result.sweeps,
	buildSections: buildSweepSections,
	detectFindings: context => evaluateRules(sweepRules, context),
	buildClaims: ({sweeps}) => sweeps.flatMap(buildSweepClaims),
};
