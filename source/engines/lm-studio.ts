import type {HttpClient} from '../api/http/http.ts';
import {getArrayByPath, getSizeByPath, getStringByPath} from '../base/json.ts';
import type {Engine} from './engine.ts';
import {openai} from './openai.ts';

const fetchModels = async (http: HttpClient) =>
	getArrayByPath((await http.get(`${http.address.root}/api/v1/models`)).json, 'models');

export const lmStudio: Engine = {
	...openai,
	id: 'lm-studio',
	name: 'LM Studio',
	ports: [1234],
	matchesServer: async ({http, entry}) =>
		getStringByPath(entry, 'owned_by') === 'organization_owner' ||
		(await fetchModels(http)).some(modelEntry => getStringByPath(modelEntry, 'key')),
	async fetchServerInfo({http, model}) {
		const instance = (await fetchModels(http))
			.flatMap(modelEntry => getArrayByPath(modelEntry, 'loaded_instances'))
			.find(loadedInstance => getStringByPath(loadedInstance, 'id') === model);
		return {
			window: getSizeByPath(instance, 'config.context_length'),
			slots: getSizeByPath(instance, 'config.parallel'),
		};
	},
	tokenizePath: null,
	advice: {
		...openai.advice,
		reportCache: 'LM Studio documents no count of cached tokens.',
		enableMetrics: 'LM Studio has no metrics.',
		growPool: 'load the model with a larger Context Length and more Max Concurrent Predictions',
		growSlots: 'load the model with more Max Concurrent Predictions',
		shortenStalls: 'load the model with a smaller Evaluation Batch Size',
		speedPrefill: 'load the model with a larger Evaluation Batch Size and full GPU Offload',
		speedDecode: 'try Speculative Decoding or a smaller quantisation, with full GPU Offload',
		growWindow: 'Load the model with a larger Context Length',
		toolParser: 'Use a model that LM Studio marks as trained for tool use.',
	},
};
