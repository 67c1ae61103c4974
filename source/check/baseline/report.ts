/** Arranges the gate lines about the baseline as a block of the check's report. */
import type {GateLine} from '../../schema/gate.ts';
import {baselineLineName} from './claims.ts';

const aspectPrefix = `${baselineLineName} `;

/** Separates the lines that compare an aspect with the baseline, and their heading, from the other `lines`. */
export function partitionBaselineLines(lines: GateLine[]): {baselineLines: GateLine[]; otherLines: GateLine[]} {
	const headingIndex = lines.findIndex(({name}) => name.startsWith(aspectPrefix)) - 1;
	const isBaselineLine = ({name}: GateLine, index: number) => index === headingIndex || name.startsWith(aspectPrefix);
	return {
		baselineLines: lines.filter(isBaselineLine).map(line => ({...line, name: line.name.replace(aspectPrefix, '')})),
		otherLines: lines.filter((line, index) => !isBaselineLine(line, index)),
	};
}

/** Merges the aspects that passed into the heading, which is the first of `lines`. */
export function collapseBaselineLines([heading, ...lines]: GateLine[]): GateLine[] {
	if (!heading) return [];
	const passedNames = lines.filter(({status}) => status === 'pass').map(({name}) => name);
	const suffix = passedNames.length > 0 ? `; passed: ${passedNames.join(', ')}` : '';
	return [{...heading, text: heading.text + suffix}, ...lines.filter(({status}) => status !== 'pass')];
}
