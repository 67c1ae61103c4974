import {UserError} from '../base/errors.ts';
import {formatSuggestion} from '../base/suggest.ts';
import {type ScoreName, scoreNames} from '../steps/shared/comparison/scores.ts';
import {defaultThresholdPercent} from '../steps/shared/comparison/types.ts';
import {type Flags, parseThresholdFlag} from './flags.ts';

/** Parses `--by`, which also accepts the `slo` key of a metric, such as `ttft_s`. */
function parseByFlag({by}: Flags): ScoreName | undefined {
	if (by === undefined) return undefined;
	const scoreName = scoreNames.find(name => name === by.toLowerCase().replace(/_(tok_)?s$/, ''));
	if (scoreName) return scoreName;
	throw new UserError(
		`--by takes one of ${scoreNames.join(', ')}, not "${by}".${formatSuggestion(by, [...scoreNames])}`,
	);
}

/** Ranking metric and change threshold for `compare` and `history`. `threshold` is a fraction, not a percentage. */
export const parseComparisonOptions = (flags: Flags): {by: ScoreName | undefined; threshold: number} => ({
	by: parseByFlag(flags),
	threshold: (parseThresholdFlag(flags) ?? defaultThresholdPercent) / 100,
});
