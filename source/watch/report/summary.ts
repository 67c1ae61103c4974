import {buildVerdictSummary} from '../../render/verdict-summary.ts';
import type {SectionSummary} from '../../render/view-model.ts';
import {computeVerdict} from '../../schema/verdict.ts';
import {watchPolicy} from '../claims/all-claims.ts';
import type {WatchViewModel} from './view-model.ts';

export const buildWatchSummary = ({result}: WatchViewModel): SectionSummary =>
	buildVerdictSummary(computeVerdict(result.claims, watchPolicy));
