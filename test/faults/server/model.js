const words =
	'The function reads each record from the queue and checks its fields before it writes a short summary to disk for later review by another process'.split(
		' ',
	);

/** Returns `tokenCount` words, one per token. */
export const generateText = tokenCount =>
	Array.from(
		{length: tokenCount},
		(_, index) => ` ${words[(index + Math.floor(index / words.length) ** 2) % words.length]}`,
	).join('');

const createCall = (name, toolArguments) => ({name, arguments: JSON.stringify(toolArguments)});

function generateToolCalls(question, tools) {
	const hasTool = name => tools.some(tool => tool.name === name);
	const [instruction, ...lines] = question.split('\n');
	const dictatedName = /^Call (\w+)/.exec(instruction)?.[1];
	if (hasTool(dictatedName)) return lines.map(line => ({name: dictatedName, arguments: line}));
	const cities = question.match(/Helsinki|Oslo/g);
	if (cities && hasTool('get_weather')) return cities.map(city => createCall('get_weather', {city}));
	const path = question
		.slice(-300)
		.match(/[\w-]+(?:\/[\w.-]+)+\.\w+/g)
		?.at(-1);
	return path && hasTool('read_file') ? [createCall('read_file', {path})] : [];
}

/** Returns a correct model's response when its length is not forced. A probe with a known answer needs a case here. */
export function generateResponse({messages, tools}) {
	const {role, text = ''} = messages.findLast(message => message.role !== 'system') ?? {};
	const toolCalls = role === 'user' ? generateToolCalls(text, tools) : [];
	if (toolCalls.length > 0) return {text: '', toolCalls};
	const codes = text.match(/(?<=Secret code number \d+ is )[A-Z]{4}-\d{6}/g);
	if (codes) return {text: codes.join(', '), toolCalls};
	const temperature = /"temperature": (\d+)/.exec(text)?.[1];
	if (temperature) return {text: `It is ${temperature} degrees.`, toolCalls};
	if (text.includes('single word hello')) return {text: 'hello', toolCalls};
	return {text: 'A unit test checks one small part of a program.', toolCalls};
}
