// Selects the combinations of `npm run test:faults`. See ../readme.md for the environment variables.
import process from 'node:process';
import {expect, test} from 'vitest';
import {createCombination, formatCombination} from '../combination.js';
import {combinationsByClaimId} from '../pinned.js';
import {runCombination} from '../run-combination.js';

const {FAULT_SEEDS = '1-2000', FAULT_COMMANDS, FAULT_KINDS, FAULT_MUTATION, FAULT_VERBOSE} = process.env;
const shardCount = 2;

function parseSeedRange(range) {
	const [, first, last = first] = /^(\d+)(?:-(\d+))?$/.exec(range) ?? [];
	if (!first) throw new Error(`FAULT_SEEDS must list seeds or ranges, such as 7,20-40, but contains "${range}"`);
	return Array.from({length: last - first + 1}, (_, index) => Number(first) + index);
}

const matchesFilter = (filter, name) => !filter || filter.split(',').includes(name);

const selectCombinations = () =>
	(FAULT_MUTATION
		? Object.values(combinationsByClaimId)
		: FAULT_SEEDS.split(',').flatMap(parseSeedRange).map(createCombination)
	).filter(({command, fault}) => matchesFilter(FAULT_COMMANDS, command) && matchesFilter(FAULT_KINDS, fault));

/** Registers one test per combination of the shard. Each passes its judgement to `reporter.js`. */
export function registerShard(shardIndex) {
	for (const combination of selectCombinations().filter((_, index) => index % shardCount === shardIndex))
		test(`seed ${combination.seed} sends requests: ${formatCombination(combination)}`, async ({task}) => {
			const {output, judgement} = await runCombination(combination);
			const requests = output.logs.flatMap(log => log.requests);
			if (FAULT_VERBOSE) {
				const records = [combination, ...requests, ...(output.result?.claims ?? [])].map(record =>
					JSON.stringify(record),
				);
				process.stdout.write(`${[...records, output.stdout, output.stderr].join('\n')}\n`);
			}
			expect(requests.length, output.stderr).toBeGreaterThan(0);
			task.meta.judgement = judgement;
		});
}
