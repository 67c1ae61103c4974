import {spawn} from 'node:child_process';
import {once} from 'node:events';
import {existsSync, readFileSync, statSync} from 'node:fs';
import {join} from 'node:path';
import {describe, expect, onTestFinished, test} from 'vitest';
import {startSimulator} from '../../source/simulator/server.ts';
import {bundlePath, createTempDirectory} from '../helpers/cli.js';
import {createChildEnvironment} from '../helpers/environment.js';
import {spawnInTerminal} from '../helpers/terminal.js';
import {getTestClock, waitUntil} from '../helpers/virtual-clock.js';

async function createFixture(name, ...args) {
	getTestClock().followRealTime();
	const server = await startSimulator({model: 'm'});
	onTestFinished(server.close);
	const cwd = createTempDirectory();
	const resultPath = join(cwd, 'out.json');
	const journalPath = `${resultPath}.journal`;
	return {
		cwd,
		command: [process.execPath, bundlePath, name, '--url', server.url, '--out', 'out.json', ...args],
		resultPath,
		readResult: () => JSON.parse(readFileSync(resultPath, 'utf8')),
		getJournalSize: () => statSync(journalPath, {throwIfNoEntry: false})?.size ?? 0,
	};
}

/** Starts `command` without a terminal, as the leader of a new process group. */
function spawnInGroup([program, ...args], cwd) {
	const child = spawn(program, args, {cwd, env: createChildEnvironment(cwd), detached: true});
	const output = {stdout: ''};
	child.stdout.on('data', chunk => {
		output.stdout += chunk;
	});
	onTestFinished(() => {
		if (child.exitCode === null && child.signalCode === null) process.kill(-child.pid, 'SIGKILL');
	});
	return {child, output, closed: once(child, 'close')};
}

describe.each([['run'], ['watch'], ['tap', '--port', '0']])('SIGHUP to %s', (...args) => {
	test('is ignored under nohup', async () => {
		const {command, cwd, readResult, resultPath, getJournalSize} = await createFixture(...args);
		const {child, closed} = spawnInGroup(['nohup', ...command], cwd);
		await waitUntil(() => getJournalSize() > 0);
		child.kill('SIGHUP');
		const journalSize = getJournalSize();
		await waitUntil(() => getJournalSize() > journalSize || existsSync(resultPath));
		child.kill('SIGTERM');
		expect((await closed)[0]).toBe(143);
		expect(readResult().status_reason).toBe('SIGTERM');
	});

	test('from a closed terminal saves the result', async () => {
		const {command, cwd, readResult, getJournalSize} = await createFixture(...args, '--plain');
		const terminal = spawnInTerminal(command[0], command.slice(1), {cwd});
		await waitUntil(() => getJournalSize() > 0);
		terminal.child.destroy();
		await terminal.done;
		expect(readResult()).toMatchObject({status: 'interrupted', status_reason: 'SIGHUP'});
	});
});

describe('a command wrapped by tap', () => {
	// SIGALRM is sent last and forwarded in order, so the list is complete when the command prints it.
	const signalLogger = `
		const received = [];
		for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT', 'SIGUSR2'])
			process.on(signal, () => console.log('received', received.push(signal)));
		process.on('SIGALRM', () => setImmediate(() => { console.log('signals=' + received); process.exit(); }));
		console.log('ready');
		setInterval(() => {}, 1000);`;

	describe.each(['process', 'process group'])('when the %s of the tap is signalled', target => {
		test.each(['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT', 'SIGUSR2'])('receives %s once', async signal => {
			const {command, cwd} = await createFixture('tap', '--', 'node', '-e', signalLogger);
			const {child, output, closed} = spawnInGroup(command, cwd);
			await waitUntil(() => output.stdout.includes('ready'));
			// While the tap is suspended, the command handles a group signal before any duplicate could coalesce with it.
			child.kill('SIGSTOP');
			process.kill(target === 'process' ? child.pid : -child.pid, signal);
			if (target === 'process') child.kill('SIGCONT');
			await waitUntil(() => output.stdout.includes('received'));
			child.kill('SIGCONT');
			child.kill('SIGALRM');
			expect((await closed)[0]).toBe(0);
			expect(output.stdout).toBe(`ready\nreceived 1\nsignals=${signal}\n`);
		});
	});

	test('receives a SIGINT that is sent to the tap alone on a terminal', async () => {
		const {command, cwd} = await createFixture('tap', '--', 'node', '-e', signalLogger);
		const terminal = spawnInTerminal(command[0], command.slice(1), {cwd});
		await terminal.waitFor(/ready/);
		terminal.child.kill('SIGINT');
		await terminal.waitFor(/received/);
		terminal.child.kill('SIGALRM');
		await terminal.done;
		expect(terminal.written()).toContain('signals=SIGINT\r\n');
	});

	test('inherits the ignored SIGHUP of nohup', async () => {
		const {command, cwd} = await createFixture('tap', '--', 'sh', '-c', 'echo ready; read line; echo "$line"');
		const {child, output, closed} = spawnInGroup(['nohup', ...command], cwd);
		await waitUntil(() => output.stdout.includes('ready'));
		process.kill(-child.pid, 'SIGHUP');
		child.stdin.end('survived\n');
		expect((await closed)[0]).toBe(0);
		expect(output.stdout).toBe('ready\nsurvived\n');
	});
});
