import {
	isMap,
	isNode,
	isScalar,
	isSeq,
	LineCounter,
	type Node,
	parseDocument,
	Scalar,
	visit,
	type YAMLError,
} from 'yaml';
import {getErrorMessage, UserError} from '../base/errors.ts';
import {parseJson} from '../base/json.ts';
import {limits} from '../base/limits.ts';
import {normalizeKeyName, truncateText} from '../base/text.ts';
import type {ScenarioPath} from '../steps/settings.ts';

export type ParsedDocument = {value: unknown; getLineNumber(path: ScenarioPath): number | null};

const countLineBreaks = (text: string) => text.split('\n').length - 1;

const placeholderTag = '!lifted';
const placeholderPattern = /!lifted "(\d+)"/g;
const jsonTracePattern = /(?<=(?:^[ \t]*|")trace"?: ?)\[\s*\{\s*"[^[\]]*\]/gm;

/**
 * The YAML parser is about 100 times slower than JSON.parse. A trace written as JSON, as `import` writes it, is parsed
 * separately and replaced with a placeholder tag, so the rest of the file can be arbitrary YAML.
 */
function extractJsonTraces(text: string) {
	const extractedTraces: {text: string; value: unknown}[] = [];
	const yamlText = text.replace(jsonTracePattern, jsonText => {
		const value = parseJson(jsonText);
		if (value === undefined) return jsonText;
		extractedTraces.push({text: jsonText, value});
		return ` ${placeholderTag} "${extractedTraces.length - 1}"`;
	});
	return {yamlText, extractedTraces};
}

/** Checks nesting depth in advance, because the YAML parser allocates a kilobyte per open bracket before it fails. */
function isTooDeep(text: string): boolean {
	let depth = 0;
	for (const [token] of text.matchAll(/[[\]{}]|(?:[-?] +){2,1000}/g)) {
		if (token.length === 1) depth = Math.max(0, depth + ('[{'.includes(token) ? 1 : -1));
		if (depth + token.split(/ +/).length - 1 > limits.nesting) return true;
	}
	return false;
}

const tooManyAliasesMessage = `aliases are used more than ${limits.yamlAliases} times. Write them out`;

const pasteErrorHints: [RegExp, string][] = [
	[/\u00a0/, 'this line has a no-break space. Type an ordinary one.'],
	[/^```/, 'this is a Markdown fence. Remove it.'],
	[/^\s*\/\//, 'a comment starts with #, not //.'],
];

const yamlErrorHints: Partial<Record<YAMLError['code'], string>> = {
	TAB_AS_INDENT: 'this line is indented with a tab. YAML takes spaces only.',
	MULTIPLE_DOCS: 'a second document starts here. Keep one scenario in a file.',
};

/** With `failsafe`, every scalar is a string. */
type YamlSchema = 'core' | 'failsafe';

function parseWithTraces(text: string, extractedTraces: {value: unknown}[], schema: YamlSchema | undefined) {
	const lineCounter = new LineCounter();
	const document = parseDocument(text, {
		lineCounter,
		...(schema && {schema}),
		prettyErrors: false,
		// The parser's duplicate-key check takes quadratic time.
		uniqueKeys: false,
		merge: true,
		logLevel: 'error',
		customTags: [{tag: placeholderTag, resolve: (index: string) => extractedTraces[Number(index)]?.value}],
	});
	return {document, lineCounter};
}

/**
 * The parser continues after an error, and a megabyte of errors takes seconds, so increasingly long prefixes are parsed
 * first. Truncating valid YAML causes only a few errors per open bracket; with more errors, the first is a real error
 * in the file.
 */
function parseWithEarlyExit(text: string, extractedTraces: {value: unknown}[], schema: YamlSchema | undefined) {
	for (let prefixLength = 2 ** 14; 2 * prefixLength < text.length; prefixLength *= 4) {
		const parsedPrefix = parseWithTraces(text.slice(0, prefixLength), extractedTraces, schema);
		if (parsedPrefix.document.errors.length > 4 * limits.nesting) return parsedPrefix;
	}
	return parseWithTraces(text, extractedTraces, schema);
}

export function parseYaml(text: string, file: string, schema?: YamlSchema): ParsedDocument {
	const {yamlText, extractedTraces} = extractJsonTraces(text);
	if (yamlText.length > limits.yamlCharacters) {
		throw new UserError(
			`${file} has more than ${limits.yamlCharacters / 2 ** 20} MiB of YAML. Write a long trace as valid JSON, as import does.`,
		);
	}
	if (isTooDeep(yamlText)) throw new UserError(`${file} is nested too deeply. The limit is ${limits.nesting} levels.`);
	const {document, lineCounter} = parseWithEarlyExit(yamlText, extractedTraces, schema);
	const getLineAtOffset = (offset: number) => {
		const precedingPlaceholders = [...yamlText.slice(0, offset).matchAll(placeholderPattern)];
		const extractedLineCount = precedingPlaceholders.reduce(
			(total, [, index]) => total + countLineBreaks(extractedTraces[Number(index)]?.text ?? ''),
			0,
		);
		return lineCounter.linePos(offset).line + extractedLineCount;
	};
	const [error] = document.errors;
	if (error) {
		const line = yamlText.slice(yamlText.lastIndexOf('\n', error.pos[0]) + 1).split('\n', 1)[0] ?? '';
		const errorMessage =
			pasteErrorHints.find(([pattern]) => pattern.test(line))?.[1] ??
			yamlErrorHints[error.code] ??
			`this is not valid YAML or JSON: ${error.message}.`;
		throw new UserError(`${file}:${getLineAtOffset(error.pos[0])}: ${errorMessage}`);
	}

	// YAML parses `[65,536]` as two numbers and `2.000` as 2. Both are kept as strings and validated against their key's
	// schema.
	const isJson = parseJson(yamlText.replace(placeholderPattern, '0')) !== undefined;
	let aliasCount = 0;
	visit(document, {
		Alias() {
			if (++aliasCount > limits.yamlAliases) throw new UserError(`${file}: ${tooManyAliasesMessage}.`);
		},
		Map(_, {items}) {
			const seenKeys = new Set<string>();
			for (const {key} of items) {
				if (!isScalar(key)) continue;
				const name = String(key.source);
				if (seenKeys.has(name))
					throw new UserError(
						`${file}:${getLineAtOffset(key.range?.[0] ?? 0)}: ${truncateText(name, 40)} is there twice. Keep one.`,
					);
				seenKeys.add(name);
			}
		},
		Seq(_, node) {
			const sourceText = node.flow && node.range ? yamlText.slice(node.range[0] + 1, node.range[1] - 1) : '';
			if (isJson || !/^[\d\s,]+$/.test(sourceText) || !/\d,\d{3}/.test(sourceText)) return;
			return Object.assign(new Scalar(sourceText), {range: node.range});
		},
		Scalar(_, node) {
			if (typeof node.value === 'number' && /^\d{1,3}\.000$/.test(node.source ?? '')) node.value = node.source;
		},
	});

	function getLineNumber(path: ScenarioPath): number {
		let node: unknown = document.contents;
		let offset = document.contents?.range[0] ?? 0;
		for (const pathSegment of path) {
			if (isScalar(node) && node.tag === placeholderTag && typeof pathSegment === 'number') {
				const precedingEntries = extractedTraces[Number(node.source)]?.text.split('{', pathSegment + 1) ?? [];
				return getLineAtOffset(offset) + countLineBreaks(precedingEntries.join(''));
			}
			const pair = isMap(node)
				? node.items.findLast(({key}) => normalizeKeyName(String(key)) === pathSegment)
				: undefined;
			node = isSeq(node) ? node.items[pathSegment as number] : pair?.value;
			const anchorNode = pair?.key ?? node;
			if (isNode(anchorNode)) offset = (anchorNode as Node).range?.[0] ?? offset;
		}
		return getLineAtOffset(offset);
	}

	try {
		return {value: document.toJS({maxAliasCount: limits.yamlAliases}), getLineNumber};
	} catch (error) {
		const isAliasLimitError = getErrorMessage(error).startsWith('Excessive alias count');
		throw new UserError(`${file}: ${isAliasLimitError ? tooManyAliasesMessage : getErrorMessage(error)}.`);
	}
}
