import {formatPlural} from '../../base/format.ts';
import {formatList} from '../../base/format-list.ts';
import {createObservation, type GateObservation} from '../gate-observation.ts';
import {describeCondition, describeDefects, describeDepthLimit} from './claims.ts';
import type {ConditionResult, IntegrityResult} from './schema.ts';

function describeProblem({correct, total, defects, defective_requests, requests, example}: ConditionResult): string {
	const counts =
		defects.length > 0
			? `${describeDefects(defects)} in ${defective_requests} of ${formatPlural(requests, 'request')}`
			: `${correct} of ${formatPlural(total, 'value')} correct`;
	return example ? `${counts}: "${example}"` : counts;
}

function summarizePassedRows(rows: ConditionResult[]): GateObservation[] {
	if (rows.length === 0) return [];
	const locations = rows.map(row => (row.condition === 'control' ? 'alone' : describeCondition(row)));
	const depthRow = rows.find(row => row.condition === 'depth' && row.limited_by === 'time');
	const limitText = depthRow ? `; ${describeDepthLimit(depthRow)}` : '';
	return [createObservation('pass', 'integrity', `correct ${formatList(locations)}${limitText}`, 'integrity')];
}

/** The conditions that pass share one line. Those that are unknown appear in the verdict. */
export const buildIntegrityObservations = ({integrity}: IntegrityResult): GateObservation[] => [
	...summarizePassedRows(integrity.filter(row => row.status === 'pass')),
	...integrity.flatMap(row =>
		row.status === 'fail' || row.status === 'warning'
			? createObservation(row.status, `integrity ${row.condition}`, describeProblem(row), 'integrity', row.condition)
			: [],
	),
];
