import {spawn} from 'node:child_process';
import {EventEmitter, once} from 'node:events';
import {join} from 'node:path';
import {pinToCores} from './cores.mjs';

/** Starts the mock server. `events` emits `loaded` at the first request of a load and `served` after its last token. */
export async function startServer(cores) {
	const scriptPath = join(import.meta.dirname, '../server/main.mjs');
	// A large young generation makes garbage collection rare; GC pauses would distort the ground-truth timings.
	const [file, ...args] = pinToCores(cores, [process.execPath, '--min-semi-space-size=64', scriptPath]);
	const child = spawn(file, args, {stdio: ['ignore', 'inherit', 'inherit', 'ipc']});
	const events = new EventEmitter();
	child.on('message', message => events.emit(message.type, message));

	const waitForMessage = async type => (await once(events, type, {signal: AbortSignal.timeout(30_000)}))[0];
	const sendMessage = message => {
		child.send(message);
		return waitForMessage(message.type);
	};
	const {port} = await waitForMessage('listening');
	return {
		url: `http://127.0.0.1:${port}`,
		events,
		expect: load => sendMessage({type: 'expect', load}),
		truth: () => sendMessage({type: 'truth'}),
		stop: () => child.kill(),
	};
}
