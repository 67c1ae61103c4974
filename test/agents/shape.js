// Summarizes a request's structure and sizes. The files in fixtures/agents are such summaries of real agents' requests.

const transportHeaderPattern =
	/^(x-stainless-.*|host|connection|content-(length|type)|accept-(encoding|language)|sec-fetch-mode|authorization|x-api-key)$/;
const sessionHeaderPattern = /id$|affinity|metadata|user-agent/;
const sessionFields = ['metadata', 'client_metadata', 'prompt_cache_key'];
const conversationFields = ['system', 'instructions', 'messages', 'input', 'tools'];

const getMessages = body => [
	...(body.system ? [{role: 'system field', content: body.system}] : []),
	...(body.messages ?? body.input),
];

/**
 * Describes the keys and value types of a message or content part on one line. Consecutive parts of the same shape are
 * collapsed.
 */
function describeShape(value, key) {
	if (Array.isArray(value)) {
		const itemShapes = value.map(item => describeShape(item));
		return `[${itemShapes.filter((itemShape, index) => itemShape !== itemShapes[index - 1]).join(', ')}]`;
	}
	if (value === null || value === '') return JSON.stringify(value);
	if (key === 'role' || key === 'type') return value;
	if (key === 'arguments') return value.includes('": ') ? 'spaced JSON' : 'compact JSON';
	if (typeof value !== 'object' || key === 'input') return typeof value;
	// Claude Code sends `is_error` only with the results of some tools.
	const keys = Object.keys(value).filter(name => name !== 'is_error');
	return `{${keys
		.sort()
		.map(name => `${name}: ${describeShape(value[name], name)}`)
		.join(', ')}}`;
}

export const describeMessageShapes = body => getMessages(body).map(message => describeShape(message));

/** Returns the length of each text block, excluding the user's prompt. */
function getBlockSizes(body) {
	const messages = getMessages(body);
	const lastUserMessage = messages.findLast(message => message.role === 'user');
	return messages.flatMap(message => {
		const texts = typeof message.content === 'string' ? [message.content] : message.content.map(part => part.text);
		return texts.slice(0, message === lastUserMessage ? -1 : undefined).map(text => text.length);
	});
}

const compareAscending = (a, b) => a - b;
const getToolFunctions = tools => tools.flatMap(tool => tool.tools ?? tool.function ?? tool);
const getParameterSchema = tool => tool.parameters ?? tool.input_schema;

function collectSchemaKeywords(schema) {
	if (typeof schema !== 'object') return [];
	const subschemas = [...Object.values(schema.properties ?? {}), ...(schema.oneOf ?? []), schema.items];
	const topLevelKeywords = Object.keys(schema).filter(key => key !== 'description');
	return [
		...topLevelKeywords,
		...(Array.isArray(schema.type) ? ['list of types'] : []),
		...subschemas.flatMap(collectSchemaKeywords),
	];
}

export function summarizeToolTypes({tools}) {
	const dedupeAndSort = values => [...new Set(values)].sort();
	const findMaxKeywordValue = keyword =>
		Math.max(
			0,
			...[...JSON.stringify(tools).matchAll(new RegExp(`"${keyword}":(\\d+)`, 'g'))].map(match => Number(match[1])),
		);
	return {
		forms: dedupeAndSort(
			tools.map(
				tool =>
					`${tool.type ?? 'no type'}: ${Object.keys(tool.function ?? tool)
						.sort()
						.join(' ')}`,
			),
		),
		keywords: dedupeAndSort(getToolFunctions(tools).flatMap(tool => collectSchemaKeywords(getParameterSchema(tool)))),
		largest: {
			maxLength: findMaxKeywordValue('maxLength'),
			maxItems: findMaxKeywordValue('maxItems'),
			maximum: findMaxKeywordValue('maximum'),
		},
	};
}

export const getToolSizes = ({tools}) => tools.map(tool => JSON.stringify(tool).length).sort(compareAscending);

export function summarizeRequestShape({path, headers, body}) {
	const normalizeEntries = (object, isExcluded, isVariable) =>
		Object.fromEntries(
			Object.entries(object)
				.filter(([name]) => !isExcluded(name))
				.map(([name, value]) => [name, isVariable(name) ? `any ${typeof value}` : value]),
		);
	return {
		path,
		headers: normalizeEntries(
			headers,
			name => transportHeaderPattern.test(name),
			name => sessionHeaderPattern.test(name),
		),
		client: headers['user-agent'].split(' ')[0],
		fields: normalizeEntries(
			body,
			name => conversationFields.includes(name),
			name => sessionFields.includes(name),
		),
		messages: describeMessageShapes(body),
		blockSizes: getBlockSizes(body),
		toolKinds: summarizeToolTypes(body),
		parameterCounts: getToolFunctions(body.tools)
			.map(tool => Object.keys(getParameterSchema(tool)?.properties ?? {}).length)
			.sort(compareAscending),
	};
}
