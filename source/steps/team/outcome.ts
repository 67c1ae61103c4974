import {getStepAbove} from './next-level.ts';
import type {Team, TeamLevel} from './schema.ts';

/** Returns the level with the lowest developer count that violated the SLO. */
export const findFirstFailingLevel = (levels: TeamLevel[]): TeamLevel | undefined =>
	levels.filter(level => level.meets_slo === false).sort((a, b) => a.developers - b.developers)[0];

/** Whether a count just above `developers` violated the SLO. If not, `developers` is only a lower bound. */
export function isBracketed({developers, levels}: Team): boolean {
	const failingLevel = findFirstFailingLevel(levels);
	return (
		developers !== null &&
		failingLevel !== undefined &&
		failingLevel.developers - developers <= getStepAbove(developers)
	);
}
