import {UserError} from '../base/errors.ts';
import {parseSize} from '../base/size.ts';
import {formatSuggestion} from '../base/suggest.ts';
import {normalizeKeyName, truncateText} from '../base/text.ts';

/**
 * Parses a decimal number with a unit suffix, and divides it by that unit's entry in `divisorByUnit`. Returns null for
 * invalid input.
 */
function parseQuantity(text: string, divisorByUnit: Record<string, number>): number | null {
	const [, amount, unit = ''] = /^(\d+\.?\d*|\.\d+) ?(\S*)$/.exec(text.toLowerCase()) ?? [];
	const divisor = Object.hasOwn(divisorByUnit, unit) ? divisorByUnit[unit] : undefined;
	return amount && divisor ? Number(amount) / divisor : null;
}

const rejectZero = (value: number | null) => value || null;

const durationParser = {
	parse: (text: string) => rejectZero(parseQuantity(text, {'': 1, s: 1, ms: 1000})),
	expectedFormat: 'a time above 0, such as 2, 1.5s or 500ms',
};

const tokenCountParser = {
	parse: (text: string) => rejectZero(parseSize(text)),
	expectedFormat: 'a number of tokens, such as 65536 or 64K',
};

const requirementParsers = {
	ttft_s: durationParser,
	stall_s: durationParser,
	decode_tok_s: {
		parse: (text: string) => rejectZero(parseQuantity(text, {'': 1, 'tok/s': 1})),
		expectedFormat: 'tokens a second above 0, such as 20',
	},
	hit_rate: {
		parse(text: string) {
			const fraction = parseQuantity(text, {'': 1, '%': 100});
			return fraction !== null && fraction <= 1 ? fraction : null;
		},
		expectedFormat: 'a share from 0 to 1 or a percentage, such as 0.6 or 60%',
	},
	window: tokenCountParser,
	pool_tokens: tokenCountParser,
};

export type RequirementKey = keyof typeof requirementParsers;

export type Requirements = Partial<Record<RequirementKey, number>>;

const runRequirementParsers = {
	...requirementParsers,
	developers: {
		parse: (text: string) => (/^\d{1,6}$/.test(text) ? rejectZero(Number(text)) : null),
		expectedFormat: 'an integer above 0, such as 12',
	},
};

export type RunRequirements = Partial<Record<keyof typeof runRequirementParsers, number>>;

type RequirementPairs = [key: string, text: string][];

function parseRequirementPairs<Key extends string>(
	pairs: RequirementPairs,
	parsers: Record<Key, typeof durationParser>,
): Partial<Record<Key, number>> {
	const requirementKeys = Object.keys(parsers) as Key[];
	const requirements: Partial<Record<Key, number>> = {};
	for (const [inputKey, text] of pairs) {
		const key = requirementKeys.find(candidateKey => candidateKey === normalizeKeyName(inputKey));
		if (!key) {
			const hint = formatSuggestion(inputKey, requirementKeys);
			throw new UserError(
				`--require has no key "${truncateText(inputKey, 60)}".${hint} The keys are ${requirementKeys.join(', ')}.`,
			);
		}
		if (key in requirements) throw new UserError(`--require ${key} is given twice. Keep one.`);
		const limit = parsers[key].parse(text.trim());
		if (limit === null)
			throw new UserError(`--require ${key} takes ${parsers[key].expectedFormat}, not "${truncateText(text, 60)}".`);
		requirements[key] = limit;
	}
	return requirements;
}

export const parseRequirements = (pairs: RequirementPairs): Requirements =>
	parseRequirementPairs(pairs, requirementParsers);

export const parseRunRequirements = (pairs: RequirementPairs): RunRequirements =>
	parseRequirementPairs(pairs, runRequirementParsers);
