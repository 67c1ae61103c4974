import {evaluateRules} from '../../schema/rule.ts';
import type {StepKind} from '../kind.ts';
import {buildMatrixClaims} from './claims.ts';
import {matrixRules} from './findings.ts';
import {buildMatrixSections} from './page.ts';
import type {MatrixFields, MatrixRecords} from './schema.ts';
import {summarizeMatrixStep} from './summary.ts';

export const matrixKind: StepKind<MatrixFields, MatrixRecords> = {
	name: 'matrix',
	createEmptyFields: () => ({matrices: []}),
	summarize: summarizeMatrixStep,
	listSectionSteps: result => result.matrices,
	buildSections: buildMatrixSections,
	detectFindings: context => evaluateRules(matrixRules, context),
	buildClaims: ({matrices}) => buildMatrixClaims(matrices.flatMap(matrix => matrix.core)),
};
