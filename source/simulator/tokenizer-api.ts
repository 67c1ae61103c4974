import * as z from 'zod';
import {type RouteTable, validateBody} from './http.ts';
import {readOptions, readPrompt} from './request.ts';
import type {SimulatorSettings} from './settings.ts';
import {tokenizePrompt} from './template.ts';
import {tokenizeText, Vocabulary} from './tokenizer.ts';

export function createTokenizerRoutes(settings: SimulatorSettings): RouteTable {
	const vocabulary = new Vocabulary();
	return {
		'POST /tokenize': ({body}) => {
			const options = readOptions(body, settings);
			const isChat = Object.hasOwn(body as object, 'messages');
			const tokens = isChat
				? tokenizePrompt(readPrompt('chat', body, options, settings).rendered)
				: tokenizeText(validateBody(z.object({prompt: z.string()}), body).prompt);
			vocabulary.addTokens(tokens);
			return {
				count: tokens.length,
				max_model_len: settings.window,
				tokens: tokens.map(token => token.id),
				token_strs: options.return_token_strs ? tokens.map(token => token.text) : null,
			};
		},
		'POST /detokenize': ({body}) => {
			readOptions(body, settings);
			return {prompt: vocabulary.decode(validateBody(z.object({tokens: z.array(z.int())}), body).tokens)};
		},
	};
}
