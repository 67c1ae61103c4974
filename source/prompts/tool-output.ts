import type {Random} from '../base/random.ts';

const splitWords = (text: string) => text.split(/\s+/);

const nouns = splitWords(`account address batch buffer cache channel client column config context cursor database entry
	event field filter folder frame handler header index invoice item job key layer limit message method model module
	order package page parser path payment policy query queue record region report request response result route schema
	server session source state stream table task token update user value version window worker`);
const verbs = splitWords(`add build check close create delete fetch find format handle load merge open parse read remove
	render reset resolve return save send sort split start store update validate write`);
const adjectives = splitWords(`active current default empty expired first invalid large last local missing new old open
	pending previous remote shared single unknown`);

/** Each entry is a command line followed by templates for its output lines. No line starts or ends with a space. */
const outputTemplates = [
	[
		'$ grep -rn V_N src/',
		'src/N/N.py:#: def V_N(self, A_N):',
		'src/N/V.py:#: return self.V_N(N, N=True)',
		'src/N/N.py:#: # V the A N before we V the N',
	],
	[
		'$ pytest tests/N -q',
		'tests/N/test_N.py::test_V_A_N PASSED',
		'tests/N/test_N.py::test_V_N_when_A PASSED',
		'FAILED tests/test_N.py - expected the A N but found # in the N',
	],
	[
		'$ tail logs/N.log',
		'INFO [N] finished to V # A N rows in # ms',
		'WARN [N] could not V the A N, will try again',
		'ERROR [N] N # is A: unable to V N',
	],
	[
		'$ git diff src/N.ts',
		'+const N = await N.V(A, N);',
		'-if (!N.A) throw new Error("A N");',
		'+// We V the N only once the A N is ready.',
		'-return N.filter(N => N.A);',
	],
	[
		'$ git log --oneline src/N',
		'a#f# V the A N from the N',
		'c#e# fix: do not V a N that is A',
		'b#d# V N and N in one N',
	],
	[
		'$ cat docs/N.md',
		'The N has to V each A N before the N can V it.',
		'- `V_N`: how to V the N when the N is A (default #).',
		'If the N is A, V the N and then V the A N.',
	],
];

const sentenceTemplates = [
	'I will V the A N and then V the N.',
	'The N is A, so we should V the N first.',
	'Next I need to V each N that has the A N.',
	'It seems that the N does not V the A N.',
];

function fillTemplate(template: string, random: Random): string {
	return template.replace(/(?<![A-Za-z])[NVA](?![A-Za-z])|#(?! [A-Z] the)/g, placeholder => {
		if (placeholder === '#') return String(100 + random.generateInteger(900));
		return random.pickItem(placeholder === 'N' ? nouns : placeholder === 'V' ? verbs : adjectives);
	});
}

function generateLines(characters: number, generateLine: () => string): string[] {
	const lines: string[] = [];
	for (let length = 0; length < characters; length += (lines.at(-1)?.length ?? 0) + 1) lines.push(generateLine());
	return lines;
}

/** Generates lines that resemble a coding agent's tool output: searches, tests, logs, diffs and docs. */
export function generateToolOutput(characters: number, random: Random): string[] {
	let lineTemplates: string[] = [];
	let remainingLines = 0;
	return generateLines(characters, () => {
		if (remainingLines-- > 0) return fillTemplate(random.pickItem(lineTemplates), random);
		const [commandTemplate = '', ...bodyTemplates] = random.pickItem(outputTemplates);
		lineTemplates = bodyTemplates;
		remainingLines = 4 + random.generateInteger(12);
		return fillTemplate(commandTemplate, random);
	});
}

/** Generates plain sentences. Their token density is uniform, so they can be truncated by character count. */
export const generateProseLines = (characters: number, random: Random): string[] =>
	generateLines(characters, () => fillTemplate(random.pickItem(sentenceTemplates), random));

export const toolDefinitions = `You are a coding agent in a large repository. You have these tools:
read_file(path, offset, limit): return lines of a file, each with its number.
edit_file(path, old_text, new_text): replace text that occurs once in the file.
search(pattern, folder): list the lines that match a regular expression.
run(command, timeout): run a shell command and return what it printed.
Each user message holds the output of your last call. Review it line by line and at length, then say what you will do next and why.`;
