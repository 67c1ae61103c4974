import type {StepView} from '../../schema/run-log.ts';
import {evaluateConditions} from './evaluate.ts';
import type {IntegrityFields, IntegrityRecords} from './schema.ts';

export function summarizeIntegrityStep({
	params,
	levels,
	provenance: {step},
}: StepView<IntegrityRecords>): Partial<IntegrityFields> {
	const rows = levels.flatMap(level => level.rows);
	const fingerprint = (rows.find(row => 'fingerprint' in row) ?? params)?.fingerprint;
	return {
		integrity: evaluateConditions(rows.filter(row => 'condition' in row)).map(row => ({step, ...row})),
		...(fingerprint && {fingerprint: {step, ...fingerprint}}),
	};
}
