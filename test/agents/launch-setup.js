import {existsSync, mkdirSync, readFileSync, writeFileSync} from 'node:fs';
import {dirname, join} from 'node:path';
import {onTestFinished} from 'vitest';
import {prepareLaunch} from '../../source/agents/launch.ts';
import {createTempDirectory} from '../helpers/cli.js';

// Nothing is sent to these addresses.
export const tap = 'http://127.0.0.1:9001';
export const server = 'http://127.0.0.1:9000';

export function launch(command, {files = {}, env = {}, serverUrl = server} = {}) {
	const home = createTempDirectory();
	for (const [name, text] of Object.entries(files)) {
		const path = name.replace('~', home);
		mkdirSync(dirname(path), {recursive: true});
		writeFileSync(path, text, {mode: 0o700});
	}
	const isolated = {HOME: home, PATH: home, QWEN_CODE_SYSTEM_SETTINGS_PATH: join(home, 'system.json'), ...env};
	const prepared = prepareLaunch(command, {url: tap, serverUrl, model: 'served', env: isolated, cwd: home});
	onTestFinished(prepared.cleanUp);
	const writtenPaths = [...prepared.command, prepared.env.QWEN_CODE_SYSTEM_SETTINGS_PATH].filter(
		word => word?.startsWith('/') && existsSync(word),
	);
	const texts = writtenPaths.map(path => readFileSync(path, 'utf8'));
	return {...prepared, writtenPaths, texts, serializedLaunch: JSON.stringify([prepared.command, prepared.env, texts])};
}
