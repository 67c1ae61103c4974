import {getStringByPath} from '../base/json.ts';
import type {Engine} from './engine.ts';
import {vllm} from './vllm.ts';

/** The built-in simulator emulates vLLM, so it uses vLLM's advice. */
export const simulator: Engine = {
	...vllm,
	id: 'simulator',
	name: 'simulator',
	ports: [],
	matchesServer: ({entry}) => getStringByPath(entry, 'owned_by') === 'turnscope',
};
