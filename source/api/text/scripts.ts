/** Detects tokens that were sampled at random from a multilingual vocabulary. */

/** Japanese mixes Han and kana, so they count as one script. */
const scriptGroups = [
	['Latin'],
	['Han', 'Hiragana', 'Katakana'],
	...['Hangul', 'Thai', 'Greek', 'Cyrillic', 'Arabic', 'Hebrew', 'Devanagari', 'Bengali', 'Tamil', 'Georgian'].map(
		name => [name],
	),
];
const latinIndex = 0;
/** Up to this index, a script's ordinary text adjoins Latin words and units without a space. */
const lastAdjoiningIndex = 4;

const scriptRunPattern = new RegExp(
	scriptGroups.map(names => `([${names.map(name => `\\p{Script=${name}}`).join('')}]+)`).join('|'),
	'gu',
);
const nonLatinPattern = /[\u0370-\u10FF\u3040-\uD7AF]/;

/** Noise has this many unnatural script changes, among this many scripts, within this many characters. */
const noiseThresholds = {changes: 3, scripts: 3, span: 100};

type ScriptRun = {script: number; start: number; end: number};

/** Translations and word lists separate their scripts with punctuation or line breaks. */
function isUnnaturalChange(text: string, previous: ScriptRun, next: ScriptRun): boolean {
	if (previous.script === next.script) return false;
	const gap = text.slice(previous.end, next.start);
	if (previous.script !== latinIndex && next.script !== latinIndex) return gap === '' || gap === ' ';
	return gap === '' && Math.max(previous.script, next.script) > lastAdjoiningIndex;
}

export function hasMixedScriptNoise(text: string): boolean {
	if (!nonLatinPattern.test(text)) return false;
	let changes: {offset: number; scripts: number[]}[] = [];
	let previous: ScriptRun | undefined;
	for (const match of text.matchAll(scriptRunPattern)) {
		const run = {script: match.indexOf(match[0], 1) - 1, start: match.index, end: match.index + match[0].length};
		if (previous && isUnnaturalChange(text, previous, run)) {
			changes = changes.filter(({offset}) => run.start - offset <= noiseThresholds.span);
			changes.push({offset: run.start, scripts: [previous.script, run.script]});
			const scriptCount = new Set(changes.flatMap(change => change.scripts)).size;
			if (changes.length >= noiseThresholds.changes && scriptCount >= noiseThresholds.scripts) return true;
		}
		previous = run;
	}
	return false;
}
