import {createRandom} from '../base/random.ts';

// These clauses name no tool and no method of reading files, so they cannot bias a tool-call check.
const conditionClauses = [
	'Before you change a public function',
	'When a test fails for a reason that you did not expect',
	'If the request can be understood in two ways',
	'After each edit to a configuration file',
	'When the output is longer than 200 lines',
	'If a dependency (direct or indirect) has to be upgraded',
	'While a build is still running',
	'In a repository with several packages',
	'When you rename a module, a class or a column',
	'If the working tree has uncommitted changes',
	'Once the task is finished',
	'Where generated code (`dist/`, `*.lock`) is involved',
	'When an error message names a line number',
];

const instructionClauses = [
	'keep the change as small as the task allows',
	'follow the naming and layout of the code nearby',
	'say what you checked and what you only assumed',
	'leave unrelated lines exactly as they are',
	'give paths relative to the root of the project',
	'prefer a helper that exists to writing a new one',
	'report the exit status along with the last lines',
	'keep passwords, tokens and keys out of your reply',
	'handle the empty case as well as the usual one',
	'describe the outcome in one or two plain sentences',
	'make sure that the documentation still holds',
];

const trailingClauses = [
	'',
	'',
	', because someone else will review the result',
	', so that the work is easy to undo',
	', unless the user has asked for something else',
	'; this saves a second round of questions',
	', even if that takes a little longer',
	// Real instructions contain much code, which has more tokens per character than prose.
	' (e.g. `fmtRange(lo, hi)` -> "3-17")',
	' (NOT `--force`, `-rf` or `HEAD~2`)',
	', as in `pkg/v2/{api,db}/*_spec.rb:148`',
	' (**IMPORTANT**: <= 4,096 KiB; UTF-8)',
];

/**
 * Generates instruction text of exactly `characterCount` characters that starts with `prefix`. Deterministic for a
 * given `seed`.
 */
export function generateProse(characterCount: number, seed: number, prefix = ''): string {
	const {pickItem} = createRandom(seed);
	let text = prefix;
	while (text.length < characterCount) {
		text += `${pickItem(conditionClauses)}, ${pickItem(instructionClauses)}${pickItem(trailingClauses)}.${pickItem([' ', ' ', '\n- ', '\n\n'])}`;
	}
	// Chat templates trim messages, so text with trailing whitespace would not appear verbatim in the rendered prompt.
	return text.slice(0, characterCount).replace(/\s$/, '.');
}
