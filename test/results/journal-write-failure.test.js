import {execFileSync} from 'node:child_process';
import fs, {existsSync, readFileSync, statSync} from 'node:fs';
import {syncBuiltinESMExports} from 'node:module';
import {join} from 'node:path';
import {describe, expect, onTestFinished, test, vi} from 'vitest';
import {openJournal} from '../../source/journal/journal.ts';
import {startSimulator} from '../../source/simulator/server.ts';
import {createTempDirectory, runCliProcess, spawnCli} from '../helpers/cli.js';
import {waitUntil} from '../helpers/virtual-clock.js';

async function startCommand(...args) {
	const server = await startSimulator({model: 'm', speed: args[0] === 'tap' ? 1000 : 1});
	onTestFinished(server.close);
	const command = spawnCli([...args, '--url', server.url, '--out', 'out.json']);
	const journalPath = join(command.cwd, 'out.json.journal');
	await waitUntil(() => existsSync(journalPath) && readFileSync(journalPath, 'utf8').includes('\n'));
	const setFileSizeLimit = limit => execFileSync('prlimit', ['--pid', String(command.child.pid), `--fsize=${limit}:`]);
	async function killAndRecover() {
		command.signal('SIGKILL');
		await command.done;
		return JSON.parse((await runCliProcess(['show', journalPath, '--json'])).stdout);
	}
	return {...command, journalPath, setFileSizeLimit, killAndRecover};
}

describe.runIf(process.platform === 'linux')('a journal whose writes fail temporarily', () => {
	test.each([['run'], ['watch'], ['tap', '--port', '0']])('resumes with a notice in %s', async (...args) => {
		const command = await startCommand(...args);
		// The limit falls inside the next line, so that line is written in part.
		const sizeLimit = statSync(command.journalPath).size + 10;
		command.setFileSizeLimit(sizeLimit);
		await waitUntil(() => command.output.stderr.includes('Cannot write the journal out.json.journal'));
		command.setFileSizeLimit('unlimited');
		await waitUntil(() => command.output.stderr.includes('is being written again'));
		expect(statSync(command.journalPath).size).toBeGreaterThan(sizeLimit);
		expect((await command.killAndRecover()).status).toBe('interrupted');
	});

	test('loses no request of a tap', async () => {
		const tap = await startCommand('tap', '--port', '0');
		await waitUntil(() => tap.output.stdout.includes('\n'));
		const [url] = tap.output.stdout.split('\n');
		tap.setFileSizeLimit(1);
		const body = JSON.stringify({model: 'm', max_tokens: 2, messages: [{role: 'user', content: 'Hi'}]});
		for (let index = 0; index < 3; index++)
			await (await fetch(`${url}/v1/chat/completions`, {method: 'POST', body})).text();
		await waitUntil(
			() => tap.output.stdout.split('conversation').length > 3 && tap.output.stderr.includes('Cannot write'),
		);
		tap.setFileSizeLimit('unlimited');
		await waitUntil(() => tap.output.stderr.includes('is being written again'));
		expect((await tap.killAndRecover()).tap.requests).toBe(3);
	});
});

test('records that exceed the write buffer are marked as a gap in the recovered result', async () => {
	const tap = await startCommand('tap', '--port', '0');
	await tap.killAndRecover();
	const [header] = readFileSync(tap.journalPath, 'utf8').split('\n');
	const resultPath = join(createTempDirectory(), 'gap.json');
	const journal = openJournal({out: resultPath}, []);
	journal.append(header);
	const writeSpy = vi.spyOn(fs, 'writeSync').mockImplementation(() => {
		throw Object.assign(new Error('full'), {code: 'ENOSPC'});
	});
	syncBuiltinESMExports();
	const padding = 'x'.repeat(2 ** 20);
	for (let t_s = 1; t_s <= 20; t_s++)
		journal.append(JSON.stringify({type: 'tap_unmeasured', t_s, reason: 'unreadable', padding}));
	journal.append(JSON.stringify({type: 'end', t_s: 21, status: 'complete', reason: null}));
	writeSpy.mockRestore();
	syncBuiltinESMExports();
	journal.close();

	const result = JSON.parse((await runCliProcess(['show', `${resultPath}.journal`, '--json'])).stdout);
	expect(result.status).toBe('complete');
	expect(result.tap.unmeasured).toEqual({unreadable: 16, journal_gap: 4});
	expect(result.findings).toContainEqual(
		expect.objectContaining({code: 'journal_gap', message: expect.stringContaining('4 records')}),
	);
});
