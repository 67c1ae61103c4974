import {type Command, commands, formatUsage} from './command-list.ts';
import {flagTable} from './flags.ts';

function formatTwoColumns(rows: [string, string][]): string {
	const width = Math.max(...rows.map(([leftCell]) => leftCell.length));
	return rows.map(([leftCell, rightCell]) => `  ${leftCell.padEnd(width)}  ${rightCell}`).join('\n');
}

const useCases: [question: string, command: string][] = [
	['Will my agent work?', 'turnscope check --url HOST:PORT'],
	['Why is my agent slow?', 'turnscope tap --url HOST:PORT -- claude'],
	['How many developers fit?', 'turnscope run team --url HOST:PORT'],
	['Did my change make it worse?', 'turnscope compare before.json after.json'],
	['No server at hand?', 'turnscope demo'],
];

export const formatHelpOverview = (): string => `turnscope measures an LLM server the way that coding agents use it.

${formatTwoColumns(useCases)}

Commands
${formatTwoColumns(Object.values(commands).map(({usage, summary}) => [usage, summary]))}

turnscope COMMAND --help lists the flags of a command, with examples.`;

export const formatCommandHelp = (command: Command): string => `${formatUsage(command)}
${command.summary}

Flags
${formatTwoColumns(
	command.flags.map(name => {
		const flag = flagTable[name];
		return ['value' in flag ? `--${name} ${flag.value}` : `--${name}`, flag.help];
	}),
)}

Examples
${command.examples.map(example => `  turnscope ${example}`).join('\n')}

Exit status: 0 done, 1 failed or worse, 2 bad input, 3 server unreachable.`;
