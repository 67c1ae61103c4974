import type {StepView} from '../../schema/run-log.ts';
import type {NeedleFields, NeedleRecords} from './schema.ts';

export const summarizeNeedleStep = ({levels, provenance}: StepView<NeedleRecords>): Partial<NeedleFields> => ({
	long_context: levels.flatMap(level =>
		level.rows.map(row => ({step: provenance.step, ...row, stall_s: level.summary.stall_max_s})),
	),
});
