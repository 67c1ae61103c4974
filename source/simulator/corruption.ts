/** Corrupts the simulated model's output under the conditions in which real engines have done so. */
import {createRandom} from '../base/random.ts';
import type {ModelOutput} from './output.ts';
import type {SimulatorSettings} from './settings.ts';
import {tokenizeText} from './tokenizer.ts';

type RequestState = {promptTokens: number; hasCacheHit(): boolean; isConcurrent: boolean};

const noiseWords = 'данные 函数 검사 ทดสอบ ملف שלום_ index'.split(' ');
/** Bounds a loop if the request has no output limit. */
const maxLoopTokens = 512;

export function shouldCorrupt({corrupt_when, corrupt_depth_tokens}: SimulatorSettings, state: RequestState): boolean {
	const predicates = {
		always: () => true,
		depth: () => state.promptTokens > corrupt_depth_tokens,
		cached: state.hasCacheHit,
		batch: () => state.isConcurrent,
	};
	return corrupt_when.some(condition => predicates[condition]());
}

export function corruptOutput(output: ModelOutput, {corruption}: SimulatorSettings, maxTokens: number): ModelOutput {
	if (corruption === 'repetition') {
		const length = Math.min(maxTokens, maxLoopTokens);
		return {tokens: Array.from({length}, () => tokenizeText('!')).flat(), finish: 'length'};
	}
	const random = createRandom(output.tokens.length);
	const corruptText = {
		mixed_scripts: (text: string) => text && random.pickItem(noiseWords),
		tokenizer_markers: (text: string) => text.replaceAll(' ', 'Ġ').replaceAll('\n', 'Ċ'),
		wrong_digits: (text: string) => text.replace(/\d/g, digit => String((Number(digit) + 1) % 10)),
	}[corruption];
	const tokens = output.tokens.map(token => ({
		...token,
		text: corruptText(token.text),
		...(token.fragments && {
			fragments: token.fragments.map(part => (part.kind === 'call' ? part : {...part, text: corruptText(part.text)})),
		}),
	}));
	return {...output, tokens};
}
