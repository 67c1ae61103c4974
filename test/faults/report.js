import {formatCombination} from './combination.js';

const errorClasses = ['false_green', 'false_warning', 'wrong_cause'];

export const countClass = (judgements, name) => judgements.filter(({classes}) => classes[name]).length;

export function formatCountTable(judgements) {
	const classNames = Object.keys(judgements[0].classes);
	const groups = [...Map.groupBy(judgements, ({combination}) => combination.command)].sort(([a], [b]) =>
		a.localeCompare(b),
	);
	const header = ['command', 'seeds', ...classNames, 'mean_cpu_s'];
	const rows = [...groups, ['total', judgements]].map(([name, group]) => [
		name,
		group.length,
		...classNames.map(className => countClass(group, className)),
		(group.reduce((sum, {cpu_s}) => sum + cpu_s, 0) / group.length).toFixed(2),
	]);
	return [header, ...rows]
		.map(row => row.map((cell, index) => String(cell).padStart(header[index].length)).join('  '))
		.join('\n');
}

/** Returns a line that starts with the variable that reproduces the judgement, or no line if it has no error. */
export function formatErrorLines({combination, classes, harm, headline, wrongCauses}) {
	const names = [...errorClasses, 'healthy_unknown'].filter(name => classes[name]);
	if (names.length === 0) return [];
	const causes = wrongCauses.length > 0 ? ` [${wrongCauses.join('; ')}]` : '';
	return [
		`FAULT_SEEDS=${combination.seed} ${names}${causes} | ${formatCombination(combination)} | ${harm} | ${headline}`,
	];
}
