import process from 'node:process';
import {combinationsByClaimId} from '../pinned.js';
import {countClass, formatCountTable, formatErrorLines} from '../report.js';

const maxErrorRates = {false_green: 0, false_warning: 0.01, wrong_cause: 0.01};

function printLines(lines) {
	for (const line of lines) process.stdout.write(`${line}\n`);
}

/** Prints how many judgements need each claim id, and returns a message for each id that none needs. */
function reportMutations(judgements) {
	const ids = Object.keys(combinationsByClaimId);
	const countRejections = id => judgements.filter(({necessaryClaimIds}) => necessaryClaimIds.includes(id)).length;
	printLines(ids.map(id => `without ${id}: the oracle rejects ${countRejections(id)} of ${judgements.length}`));
	return ids.filter(id => countRejections(id) === 0).map(id => `removing the ${id} claim goes undetected`);
}

/** A Vitest reporter that merges the judgements of all shards, and sets the exit status by their limits. */
export default class SweepReporter {
	#judgements = [];

	onTestCaseResult(testCase) {
		const {judgement} = testCase.meta();
		if (judgement) this.#judgements.push(judgement);
		printLines(judgement ? formatErrorLines(judgement) : []);
	}

	onTestRunEnd() {
		const judgements = this.#judgements;
		if (judgements.length > 0) printLines(['', formatCountTable(judgements)]);
		const violations = [
			...(judgements.length === 0 ? ['no combination was judged'] : []),
			...Object.entries(maxErrorRates)
				.filter(([name, maxRate]) => countClass(judgements, name) > maxRate * judgements.length)
				.map(([name, maxRate]) => `${name} exceeds ${maxRate * 100}% of seeds`),
			...(process.env.FAULT_MUTATION ? reportMutations(judgements) : []),
		];
		printLines(violations.map(violation => `FAIL: ${violation}`));
		if (violations.length > 0) process.exitCode = 1;
	}
}
