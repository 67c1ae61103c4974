import type {ModeDefinition} from '../modes/mode.ts';
import {getRunOrigin} from '../render/origin.ts';
import {buildCsvRows} from '../steps/saved.ts';
import {buildWatchClaims, watchPolicy} from './claims/all-claims.ts';
import {watchRules} from './findings.ts';
import {createWatchProgressFormatter} from './report/progress.ts';
import {buildWatchSections} from './report/sections.ts';
import {WatchAggregator} from './result/aggregator.ts';

export const watchMode: ModeDefinition = {
	createAggregator: () => new WatchAggregator(),
	findingRules: watchRules,
	buildClaims: buildWatchClaims,
	verdictPolicy: watchPolicy,
	buildSections: buildWatchSections,
	createProgressFormatter: createWatchProgressFormatter,
	replacesGenericProgress: true,
	workloadDescription: 'Whatever others sent. turnscope only read the server’s own metrics.',
	getCsvRows: result => buildCsvRows('watch', getRunOrigin(result), result.watch?.intervals ?? []),
};
