import type {StepView} from '../../schema/run-log.ts';
import {plainReplyCheckName, probeSets, toolCheckNames} from './names.ts';
import type {ToolcallsFields, ToolcallsRecords} from './schema.ts';

export function summarizeToolcallsStep({levels, provenance}: StepView<ToolcallsRecords>): Partial<ToolcallsFields> {
	if (levels.length === 0) return {};
	const getLevelChecks = (level: (typeof levels)[number]) => level.rows.flatMap(row => ('probe' in row ? [] : row));
	const rows = levels.flatMap(getLevelChecks);
	const checks = levels.flatMap(level =>
		toolCheckNames.flatMap(name => getLevelChecks(level).filter(row => row.name === name)),
	);
	const probes = levels.flatMap(level => level.rows).flatMap(row => ('probe' in row ? row.probe : []));
	return {
		toolcalls: [
			{
				...provenance,
				passed: checks.filter(check => check.pass).length,
				total: levels.length * toolCheckNames.length,
				reasoning_field_seen: rows.some(check => check.reasoning_tokens_seen),
				checks,
				plain_reply: rows.find(row => row.name === plainReplyCheckName) ?? null,
				parser_probes: probeSets.all.flatMap(name => probes.filter(probe => probe.name === name)),
			},
		],
	};
}
