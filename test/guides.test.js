import {copyFileSync, readdirSync, readFileSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {expect, test} from 'vitest';
import {createTempDirectory, startCli} from './helpers/cli.js';
import {waitUntil} from './helpers/virtual-clock.js';

const readProjectFile = path => readFileSync(new URL(`../${path}`, import.meta.url), 'utf8');
const toSetFlags = settings => Object.entries(settings).flatMap(([key, value]) => ['--set', `${key}=${value}`]);

/** Masks numbers and collapses whitespace in `text`; both vary with the size of a run. */
const normalizeOutput = text =>
	text
		.replaceAll(/[+-]?\d[\d.,:–+-]*(?:[KM]\b| m?s\b| min \d+ s\b)?(?<![.,:])/g, '#')
		.replaceAll(/\s+/g, ' ')
		.trim();

/**
 * Runs a guide's commands against the simulator. `flagOverrides` adds or replaces flags to shorten a command. As in the
 * guides, `localhost:8000` is the most recently started simulator, and a shell comment marks a command that fails or
 * runs concurrently.
 */
function createCommandRunner(flagOverrides) {
	const cwd = createTempDirectory();
	let server = null;

	function buildArguments(command) {
		const [, ...documentedArguments] = command.replace('localhost:8000', server?.output.stdout.trim()).split(' ');
		const args = documentedArguments.flatMap(argument => {
			if (argument === 'claude') return [process.execPath, '--eval', '0'];
			if (!argument.includes('*')) return argument;
			return readdirSync(cwd).filter(name => name.startsWith(argument.split('*')[0]));
		});
		const extraArguments = flagOverrides[args[0]]?.(args, cwd) ?? [];
		const isReplaced = index =>
			args[index] !== '--set' && args[index]?.startsWith('--') && extraArguments.includes(args[index]);
		return [...args.filter((_, index) => !isReplaced(index) && !isReplaced(index - 1)), ...extraArguments];
	}

	async function restartServer(args) {
		// A baseline belongs to a URL, so a restart keeps the port.
		const port = server ? new URL(server.output.stdout.trim()).port : '0';
		server?.signal('SIGINT');
		await server?.done;
		server = startCli([...args, '--port', port], {cwd});
		await waitUntil(() => server.output.stdout !== '');
		return '';
	}

	async function runDocumentedCommand(line) {
		const [command, comment = ''] = line.split(/ +# /);
		const args = buildArguments(command);
		if (args[0] === 'simulate') return restartServer(args);
		const {status, stdout, stderr} = await startCli(args, {cwd}).done;
		const expectedStatus = Number(/exits with status (\d)/.exec(comment)?.[1] ?? 0);
		expect(status, `${command}\n${stdout}${stderr}`).toBe(expectedStatus);
		return stdout;
	}

	async function runDocumentedCommands(lines) {
		if (lines.some(line => line.includes('# meanwhile')))
			return (await Promise.all(lines.map(runDocumentedCommand))).join('');
		let output = '';
		for (const line of lines) output += await runDocumentedCommand(line);
		return output;
	}

	return {cwd, type: runDocumentedCommand, runCommands: runDocumentedCommands};
}

/** Writes a loop-only scenario with few turns and short responses. */
const createSmallLoopOverride =
	(settings, flags = []) =>
	(_args, cwd) => {
		const step = {kind: 'loop', first_turn_tokens: 1200, growth_tokens: 200, output_tokens: 4, ...settings};
		writeFileSync(join(cwd, 'small.json'), JSON.stringify({steps: [step]}));
		return ['small.json', ...flags];
	};

const smallCheckFlags = ['--as', 'pi', '--turns', '2'];

/** Scales the simulator's KV cache capacity by the same factor as the prompts. */
const createSmallServerOverride = (scaleFactor, settings) => args => {
	const kvCacheTokens = Number(/pool_tokens=(\d+)/.exec(args.join(' '))?.[1] ?? 49_152);
	return toSetFlags({pool_tokens: Math.round(kvCacheTokens * scaleFactor), ...settings});
};

const teamServer = {prefill_tok_s: 20_000, decode_tok_s: 100, slots: 16};

const smallTeam = {
	as: 'pi',
	context_tokens: '2400,6000',
	growth_tokens: 150,
	output_tokens: 4,
	tool_s: 0.1,
	think_s: 3,
	'slo.ttft_s': 0.1,
	duration_s: 6,
};

const flagOverridesByGuide = {
	'will-my-agent-work.md': {},
	'check-a-swap.md': {check: () => ['--turns', '4', '--set', 'depth_tokens=1024']},
	'why-is-it-slow.md': {},
	'size-a-team.md': {
		// Wide margins: five developers overflow the first KV cache, and eight fit easily in the second.
		simulate: args => toSetFlags({...teamServer, pool_tokens: args.includes('pool_tokens=400000') ? 12_000 : 100_000}),
		run: args => toSetFlags({...smallTeam, developers: args.includes('team-before.json') ? '2,5' : '8'}),
	},
	'choose-a-setting.md': {
		simulate: createSmallServerOverride(0.1, {prefill_tok_s: 3000}),
		run: createSmallLoopOverride({turns: 5}, ['--repeat', '2']),
	},
	'gate-a-deployment.md': {check: args => (args.includes('--require') ? smallCheckFlags : [])},
	'monitor-a-server.md': {
		simulate: createSmallServerOverride(0.1, {prefill_tok_s: 500, decode_tok_s: 4}),
		watch: args => ['--duration', args.includes('--require') ? '160' : '2'],
		run: createSmallLoopOverride({turns: 5}),
	},
};

/** A child process switches the clock to real time permanently, so blocks that start an agent run last. */
function moveAgentBlocksLast(blocks) {
	const needsAgent = ([, , text]) => /-- claude|show results/.test(text);
	return [...blocks.filter(block => !needsAgent(block)), ...blocks.filter(needsAgent)];
}

test('every guide is tested', () => {
	expect(readdirSync(new URL('../docs/guides', import.meta.url)).sort()).toEqual(
		Object.keys(flagOverridesByGuide).sort(),
	);
});

test.each(Object.keys(flagOverridesByGuide))(
	'the commands of %s succeed, and print the documented output',
	async guide => {
		const runner = createCommandRunner(flagOverridesByGuide[guide]);
		const blocks = [...readProjectFile(`docs/guides/${guide}`).matchAll(/```(sh|text)\n(.*?)\n```/gs)];
		expect(blocks.map(([, language]) => language)).toContain('text');
		await runner.type('turnscope simulate');
		let output = '';
		for (const [, language, text] of moveAgentBlocksLast(blocks)) {
			if (language === 'sh') {
				output = await runner.runCommands(text.split('\n'));
				continue;
			}
			const normalizedOutput = normalizeOutput(output);
			const missingSegments = text
				.split(/[\n…]/)
				.filter(segment => !normalizedOutput.includes(normalizeOutput(segment)));
			expect(missingSegments, output).toEqual([]);
		}
	},
);

test("the readme's commands work", async () => {
	const getSingleDeveloperFlags = () => toSetFlags({...smallTeam, developers: 1, duration_s: 2});
	const runner = createCommandRunner({
		run: (args, cwd) =>
			args[1] === 'team' ? getSingleDeveloperFlags() : createSmallLoopOverride({turns: 2})(args, cwd),
		check: () => smallCheckFlags,
	});
	const commands = [
		...readProjectFile('readme.md').matchAll(/(?<=^|`)turnscope [^`\n]*(?:--url|\.json)[^`\n]*/gm),
	].flat();
	const filterCommandsByName = name => commands.filter(command => command.startsWith(`turnscope ${name} `));
	// Commands that write a result precede those that read it. The tap is last, because a child process switches the
	// clock to real time.
	const orderedCommands = ['check', 'run', 'show', 'compare', 'tap'].flatMap(filterCommandsByName);
	expect(orderedCommands.toSorted()).toEqual(commands.toSorted());
	expect(orderedCommands.length).toBeGreaterThanOrEqual(6);

	await runner.type('turnscope simulate --set window=131072 --set pool_tokens=262144');
	for (const command of orderedCommands) {
		if (command.includes('after.json')) copyFileSync(join(runner.cwd, 'before.json'), join(runner.cwd, 'after.json'));
		await runner.type(command);
	}
});
