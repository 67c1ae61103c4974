import {join} from 'node:path';
import {readJson} from './common.mjs';

export const prepareFloorClient = () => ({
	version: `on Node.js ${process.versions.node}`,
	command: load => [process.execPath, join(import.meta.dirname, 'floor-client.mjs'), JSON.stringify(load)],
	read: directory => ({requests: readJson(directory, 'result.json')}),
});
