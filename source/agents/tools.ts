import type {FunctionTool, JsonFields, ToolDefinition} from '../api/protocols/conversation.ts';
import {generateProse} from './prose.ts';

const stringSchema = {type: 'string'};

/** JSON schemas by parameter kind. A server that compiles schemas to a grammar can fail on any of them. */
const schemaByParameterKind = {
	text: stringSchema,
	label: {...stringSchema, maxLength: 256},
	document: stringSchema,
	pattern: {...stringSchema, pattern: '^job_[a-z0-9-]{4,}$'},
	choice: {...stringSchema, enum: ['low', 'normal', 'high']},
	number: {type: 'number'},
	count: {type: 'integer'},
	flag: {type: 'boolean'},
	nullable: {type: ['integer', 'null']},
	either: {
		oneOf: [
			{...stringSchema, enum: ['every']},
			{...stringSchema, pattern: '^[0-9]+$'},
		],
	},
	list: {type: 'array', items: stringSchema},
	map: {type: 'object'},
	records: {
		type: 'array',
		items: {
			type: 'object',
			properties: {
				title: stringSchema,
				steps: {type: 'array', items: {type: 'object', properties: {note: stringSchema}, required: ['note']}},
			},
			required: ['title'],
		},
	},
};

type ParameterKind = keyof typeof schemaByParameterKind;

/** `characters` is the JSON length of the entire tool, and `description` is the length of its description. */
type FunctionShape = {
	type: 'function';
	characters: number;
	description: number;
	/** `null` for a tool without a parameter schema. */
	parameters: ParameterKind[] | null;
	readsFiles?: boolean;
	/** Top-level keywords of the tool's JSON schema. */
	schema?: JsonFields;
	extra?: JsonFields;
};

export type ToolShape =
	| FunctionShape
	| {type: 'namespace'; description: number; members: FunctionShape[]}
	| {type: 'built_in'; value: JsonFields};

export type ToolSet = {
	shapes: ToolShape[];
	/** Tools that the agent omits at first and sends after applying its rejection workaround. */
	deferred?: ToolShape[];
	/** Extra fields of every function, at the same level as its name. */
	extra?: JsonFields;
	/** Top-level keywords of every tool's JSON schema. */
	schema?: JsonFields;
	/** Schema keywords that this agent adds per parameter kind. */
	keywords?: Partial<Record<ParameterKind, JsonFields>>;
};

export const defineTool = (characters: number, description: number, ...parameters: ParameterKind[]): FunctionShape => ({
	type: 'function',
	characters,
	description,
	parameters,
});

/** Defines the tool that is generated as `read_file(path)`. */
export const defineFileReader = (...shape: Parameters<typeof defineTool>): FunctionShape => ({
	...defineTool(...shape),
	readsFiles: true,
});

export const fileReaderName = 'read_file';

const verbs = ['schedule', 'rename', 'publish', 'archive', 'assign', 'cancel', 'approve'];
const nouns = ['build', 'branch', 'ticket', 'release', 'review'];
const parameterNames = ['target', 'start', 'limit', 'mode', 'owner', 'scope', 'reason', 'group', 'stage', 'tag'];

/** The lengths of `verbs` and `nouns` are coprime, so the first 35 names are unique. */
const generateToolName = (index: number) => `${verbs[index % verbs.length]}_${nouns[index % nouns.length]}`;

/** Minimum description length in characters: enough for a nonce and the sentence that states the tool's purpose. */
const minDescriptionLength = 48;

/** The length of `"description":"",`. */
const descriptionOverhead = 17;

type ToolGenerationOptions = {
	toolSet: ToolSet;
	/** Fraction of the real description lengths to generate. */
	scale: number;
	/** Returns the length of a tool as serialized for the agent's API. */
	measureTool: (defineTool: ToolDefinition) => number;
};

function generateFunctionTool(
	shape: FunctionShape,
	index: number,
	{toolSet, scale, measureTool}: ToolGenerationOptions,
	nonce = '',
): FunctionTool {
	const name = shape.readsFiles ? fileReaderName : generateToolName(index);
	const purpose = shape.readsFiles ? 'Read a file from the repository.' : `Use this to ${name.replace('_', ' a ')}.`;
	const length = Math.max(minDescriptionLength, Math.round(shape.description * scale));
	const properties: [string, JsonFields][] = (shape.parameters ?? []).map((kind, position) => [
		shape.readsFiles && position === 0 ? 'path' : (parameterNames[position] as string),
		{...schemaByParameterKind[kind], ...toolSet.keywords?.[kind]},
	]);
	const required = properties.slice(0, 1).map(([name]) => name);
	const schema = {type: 'object', properties: Object.fromEntries(properties), ...(required.length > 0 && {required})};
	const functionTool: FunctionTool = {
		type: 'function',
		name: nonce ? `t${nonce}` : name,
		description: generateProse(length, index, `${nonce} ${purpose} `.trimStart()),
		...(shape.parameters && {parameters: {...toolSet.schema, ...shape.schema, ...schema}}),
		extra: {...toolSet.extra, ...shape.extra},
	};

	// Divide the tool's remaining size evenly among the parameter descriptions.
	const remainingCharacters = shape.characters * scale - measureTool(functionTool);
	const charactersPerParameter = Math.floor(remainingCharacters / properties.length) - descriptionOverhead;
	for (const [position, [name, property]] of properties.entries()) {
		if (charactersPerParameter > 0)
			property.description = generateProse(
				charactersPerParameter,
				index * 100 + position,
				name === 'path' ? 'The path of the file. ' : '',
			);
	}
	return functionTool;
}

/**
 * `nonce` goes into both the name and the description of the first tool, since a chat template may render either first.
 */
export function generateTools(shapes: ToolShape[], nonce: string, options: ToolGenerationOptions): ToolDefinition[] {
	let functionCount = 0;
	return shapes.map((shape, position) => {
		if (shape.type === 'built_in') return {type: 'other', value: shape.value};
		if (shape.type === 'function')
			return generateFunctionTool(shape, functionCount++, options, position === 0 ? nonce : '');
		const tools = shape.members.map(member => {
			const {extra, ...functionTool} = generateFunctionTool(member, functionCount++, options);
			return {...functionTool, ...extra};
		});
		const description = generateProse(shape.description, functionCount, 'Tools that belong together. ');
		return {type: 'other', value: {type: 'namespace', name: `group_${position}`, description, tools}};
	});
}

/** Replaces the placeholder tool (`defer_loading`) with the deferred tools. */
export const includeDeferredTools = ({shapes, deferred = []}: ToolSet): ToolShape[] => [
	...shapes.filter(shape => !(shape.type === 'function' && shape.extra?.defer_loading)),
	...deferred,
];

function listToolFeatures(shape: ToolShape): string[] {
	if (shape.type !== 'function') return [shape.type];
	const parameters = shape.parameters ?? ['no schema'];
	return [...parameters, ...Object.keys(shape.extra ?? {}), ...(shape.readsFiles ? [fileReaderName] : [])];
}

/** Keeps each tool that adds a type, field or parameter kind that no earlier tool has. */
export function selectRepresentativeTools(shapes: ToolShape[]): ToolShape[] {
	const seenFeatures = new Set<string>();
	return shapes.filter(shape => {
		const previousSize = seenFeatures.size;
		for (const feature of listToolFeatures(shape)) seenFeatures.add(feature);
		return seenFeatures.size > previousSize;
	});
}
