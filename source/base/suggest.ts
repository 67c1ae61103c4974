import {closest, distance} from 'fastest-levenshtein';

/** Returns ` Did you mean X?` if a choice is a close match for `input`, otherwise the empty string. */
export function formatSuggestion(input: string, choices: readonly string[], prefix = ''): string {
	const normalizedInput = input.toLowerCase().slice(0, 200);
	if (choices.length === 0) return '';
	const closestChoice = closest(normalizedInput, choices);
	const match =
		distance(normalizedInput, closestChoice) <= Math.max(2, normalizedInput.length / 3)
			? closestChoice
			: choices.find(choice => normalizedInput.length > 2 && choice.includes(normalizedInput));
	return match ? ` Did you mean ${prefix}${match}?` : '';
}
