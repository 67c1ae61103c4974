import {expect, test} from 'vitest';
import {TextInspector} from '../../source/api/text/inspector.ts';
import {isMarkerInRequest} from '../../source/api/text/markers.ts';
import {isWordSalad} from '../../source/api/text/word-salad.ts';

function inspectText(text, {isForced = false, deltaLength = 3, channel = 'content'} = {}) {
	const inspector = new TextInspector(isForced);
	if (channel === 'arguments') return inspector.finish([JSON.stringify({text})], false);
	for (let offset = 0; offset < text.length; offset += deltaLength)
		inspector[channel].add(text.slice(offset, offset + deltaLength));
	return inspector.finish([], channel === 'content');
}

const longProse = Array.from({length: 1500}, (_, index) => `Record ${index} is valid.`).join(' ');

test.each([
	['no visible text', ' \n', 'empty'],
	['one token from the start', '!'.repeat(16), 'repetition'],
	['one token until the output limit', `The answer is${', and'.repeat(20)}`, 'repetition'],
	['one word, then recovery', `It is${' the'.repeat(15)} answer that you asked for.`, 'repetition'],
	['a loop after many windows', `${longProse}${'好的'.repeat(30)}`, 'repetition'],
	['a loop across two windows', `${longProse.slice(0, 8000)}${'ab,'.repeat(200)}${longProse}`, 'repetition'],
	['endless line breaks', `Sure.${'\n'.repeat(300)}`, 'phrase_loop'],
	['a repeated sentence', 'A unit test is a test. '.repeat(12), 'phrase_loop'],
	['replacement characters', 'Unit \uFFFD\uFFFD test is', 'replacement_characters'],
	['NUL characters', 'Unit\0 test\0 is', 'replacement_characters'],
	['byte-level BPE markers', 'AĠunitĠtest.Ċ', 'tokenizer_markers'],
	['SentencePiece markers', '▁A▁unit▁test', 'tokenizer_markers'],
	['a template token', 'A test.<|im_end|>', 'special_tokens'],
	['random scripts', 'unit 测试 проверка 검사 ทดสอบ', 'mixed_scripts'],
	['unparsed reasoning', '<think>\nHm.</think>Yes.', 'reasoning_markup'],
	['reasoning that the template opened', 'Hm.\n</think>\nYes.', 'reasoning_markup'],
])('%s is detected, however the text is split', (_name, text, defect) => {
	for (const deltaLength of [1, 7, text.length]) expect(inspectText(text, {deltaLength})).toEqual([defect]);
});

test.each([
	['a ruler', `Title\n${'='.repeat(80)}\nText.\n${'-'.repeat(120)}`],
	['a wide table', `|${' a |'.repeat(3)}\n|${'---|'.repeat(30)}\n|${'   |'.repeat(30)}`],
	['a zero matrix', `grid = [\n${'  [0, 0, 0, 0, 0, 0, 0, 0],\n'.repeat(8)}]\nprint(grid)`],
	['repeated JSON values', JSON.stringify({values: Array(40).fill(null), name: 'sensor'})],
	['Chinese with Latin words', '使用Python的sort函数，返回JSON格式，误差是5μm。'],
	['Japanese', 'これはAPIのテストです。漢字とカタカナを使います。'],
	['translations', 'Hello: 你好, Привет, 안녕하세요, مرحبا, สวัสดี\nשלום\nनमस्ते'],
	['quoted template tokens', 'ChatML ends a turn with `<|im_end|>`, and reasoning with "</think>".'],
	['HTML strikethrough', 'It costs <s>10</s> 8.'],
	['Maltese and a sparkline', 'Ġorġ u Ċensu marru Ġnien. ▁▂▃▁▁▅'],
	['a character that the output limit split', '你好\uFFFD\uFFFD'],
	['a long response', longProse],
])('%s is not degenerate', (_name, text) => {
	expect(inspectText(text)).toEqual([]);
});

test.each([
	['!'.repeat(16), ['repetition']],
	['TheĠfunctionĠreadsĠit', ['tokenizer_markers']],
	[`Done.<|im_end|>${'\n'.repeat(400)}`, []],
	['OK.\n'.repeat(50), []],
	[`${longProse.slice(0, 100)}${' the'.repeat(100)} 测试проверка검사ทดสอบ \uFFFD\uFFFD.`, []],
])('a forced response counts only for defects at its start: %#', (text, defects) => {
	expect(inspectText(text, {isForced: true})).toEqual(defects);
});

test.each(['reasoning', 'arguments'])('%s may contain markup, but no corruption', channel => {
	expect(inspectText('Привет\nمرحبا\nשלום\nмир <|im_end|> </think>', {channel})).toEqual([]);
	expect(inspectText('aĠbĠc', {channel})).toEqual(['tokenizer_markers']);
});

test('a marker that the request contains may be a quotation, but a loop never is', () => {
	const request = Buffer.from(JSON.stringify({content: 'Why does <|im_end|> appear? !!!!!!!!!!!!!!!!'}));
	const defects = ['special_tokens', 'tokenizer_markers', 'repetition'];
	expect(defects.filter(defect => isMarkerInRequest(request, defect))).toEqual(['special_tokens']);
});

test.each([
	['install who lineterm collect col hints manip termi mar kw spawn whe lines should dummy devi during hexa', true],
	['A unit test is a kind of fish that lives in the Baltic Sea.', false],
	['Ein Unit-Test prüft einen kleinen Teil eines Programms. Er läuft schnell und unabhängig vom Rest.', false],
	['单元测试用于检查程序的一小部分。它运行得很快，并且彼此独立。', false],
	['**Unit test**\n\n----------------\n1. It checks one function, such as `add(2, 3)`.\n2. It runs alone.', false],
	['OK', false],
])('isWordSalad(%j) is %j', (text, expected) => {
	expect(isWordSalad(text)).toBe(expected);
});
