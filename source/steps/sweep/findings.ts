import {formatPlural} from '../../base/format.ts';
import type {FindingRule} from '../../schema/rule.ts';
import type {SweepResult} from './schema.ts';

const detectIgnoredSweepField: FindingRule<SweepResult> = ({result}) => {
	const rows = result.sweeps.flatMap(sweep => sweep.records);
	const countIgnored = (setting: string) => rows.filter(row => row.ignored === setting).length;
	const ignoredFields = [
		{field: 'prompt_logprobs', fix: '--set prompt_logprobs=0', requests: countIgnored('prompt_logprobs')},
		{field: 'the number of samples', fix: '--set n_samples=1', requests: countIgnored('n_samples')},
	].filter(({requests}) => requests > 0);
	if (ignoredFields.length === 0) return null;
	return {
		code: 'field_ignored',
		severity: 'warning',
		message: `The server ignored ${ignoredFields.map(({field, requests}) => `${field} in ${formatPlural(requests, 'request')}`).join(' and ')}. It did less than those cases ask, so they have no time.`,
		advice: `Leave them out with ${ignoredFields.map(({fix}) => fix).join(' ')}.`,
	};
};

export const sweepRules = [detectIgnoredSweepField];
