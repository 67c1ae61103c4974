import {expect, test} from 'vitest';
import {parseArguments} from '../../source/cli/arguments.ts';
import {formatCommandLine} from '../../source/cli/command-line.ts';
import {commands} from '../../source/cli/command-list.ts';

const getRecordedCommand = (name, ...args) => formatCommandLine(parseArguments(name, commands[name], args).flags);

test('the recorded command omits the home directory, and its paths still resolve in a shell', () => {
	const args = ['/home/ann/my tests/a.yaml', '--model', '/Users/ann/m.gguf', '--set', 'from=/home/ann/tap.json'];
	expect(getRecordedCommand('run', ...args)).toBe(
		"turnscope run ~/'my tests/a.yaml' --model ~/m.gguf --set from=~/tap.json",
	);
});
