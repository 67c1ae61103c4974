import type {ModeDefinition} from '../modes/mode.ts';
import {createTapProgressFormatter} from './report/progress.ts';
import {buildTapSections} from './report/sections.ts';
import {buildTapClaims} from './result/claims.ts';
import {tapRules} from './result/findings.ts';
import {TapModeAggregator} from './result/mode-aggregator.ts';

export const tapMode: ModeDefinition = {
	createAggregator: () => new TapModeAggregator(),
	findingRules: tapRules,
	buildClaims: buildTapClaims,
	verdictPolicy: {gatingIds: ['requirement'], requiredIds: ['requirement']},
	buildSections: buildTapSections,
	createProgressFormatter: createTapProgressFormatter,
	workloadDescription: 'Real clients’ requests, which passed through turnscope unchanged.',
};
