import * as z from 'zod';
import {runRecordSchema} from '../../source/schema/journal.ts';
import {compatibilityRecordSchemas} from '../../source/steps/compatibility/schema.ts';
import {integrityRecordSchemas} from '../../source/steps/integrity/schema.ts';
import {kvTransferRecordSchemas} from '../../source/steps/kv-transfer/schema.ts';
import {loopRecordSchemas} from '../../source/steps/loop/schema.ts';
import {matrixRecordSchemas} from '../../source/steps/matrix/schema.ts';
import {needleRecordSchemas} from '../../source/steps/needle/schema.ts';
import {sweepRecordSchemas} from '../../source/steps/sweep/schema.ts';
import {teamRecordSchemas} from '../../source/steps/team/schema.ts';
import {toolcallsRecordSchemas} from '../../source/steps/toolcalls/schema.ts';

export const recordSchemasByKind = {
	compatibility: compatibilityRecordSchemas,
	integrity: integrityRecordSchemas,
	'kv-transfer': kvTransferRecordSchemas,
	loop: loopRecordSchemas,
	matrix: matrixRecordSchemas,
	needle: needleRecordSchemas,
	sweep: sweepRecordSchemas,
	team: teamRecordSchemas,
	toolcalls: toolcallsRecordSchemas,
};

/** Builds the JSON Schema of a journal record, with each step kind's `params`, `levelParams` and `row` in `$defs`. */
export function buildJournalJsonSchema() {
	// Descriptions are not part of the format.
	const convertSchema = schema => z.toJSONSchema(schema, {metadata: z.registry(), unrepresentable: 'any'});
	const definitions = Object.entries(recordSchemasByKind).flatMap(([kind, schemas]) =>
		Object.entries(schemas).map(([name, schema]) => [
			`${kind}.${name}`,
			{...convertSchema(schema), $schema: undefined},
		]),
	);
	return {...convertSchema(runRecordSchema), $defs: Object.fromEntries(definitions)};
}

/** Parses one journal's records, including their step kind's data. Throws if one is invalid, and strips unknown keys. */
export function parseJournalRecords(records) {
	let stepSchemas;
	return records.map(rawRecord => {
		const record = runRecordSchema.parse(rawRecord);
		if (record.type === 'plan') record.params = recordSchemasByKind[record.kind].params.parse(record.params);
		else if (record.type === 'level') {
			stepSchemas = recordSchemasByKind[record.kind];
			record.params = stepSchemas.levelParams.parse(record.params);
		} else if (record.type === 'row') record.row = stepSchemas.row.parse(record.row);
		return record;
	});
}
