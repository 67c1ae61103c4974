import {spawn} from 'node:child_process';
import {once} from 'node:events';

/** Starts the bundle's simulator on a free loopback port. Each setting is `KEY=VALUE`. */
export async function startSimulator(bundlePath, settings) {
	const child = spawn(process.execPath, [
		bundlePath,
		'simulate',
		'--port',
		'0',
		...settings.flatMap(setting => ['--set', setting]),
	]);
	const [line] = await once(child.stdout, 'data');
	return {url: /http:\S+/.exec(line)[0], stop: () => child.kill()};
}

/** Calls `callback` with the URL of a new simulator that has the default settings. */
export async function withSimulator(bench, callback) {
	const {url, stop} = await startSimulator(bench.tool('turnscope').program.at(-1), []);
	process.on('exit', stop);
	try {
		return await callback(url);
	} finally {
		process.off('exit', stop);
		stop();
	}
}
