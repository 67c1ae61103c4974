import {resolve} from 'node:path';
import envPaths from 'env-paths';
import type {Host} from './host.ts';

const getPlatformPaths = () => envPaths('turnscope', {suffix: ''});

export const getConfigurationDirectory = ({environment}: Host): string =>
	resolve(environment.TURNSCOPE_CONFIG_DIR || getPlatformPaths().config);

/** env-paths exposes `XDG_STATE_HOME` as `log`. On other platforms that directory holds logs, which cleaners delete. */
export const getStateDirectory = ({environment}: Host): string =>
	resolve(
		environment.TURNSCOPE_STATE_DIR ||
			getPlatformPaths()[['darwin', 'win32'].includes(process.platform) ? 'data' : 'log'],
	);
