// Generates real model responses for measuring the false alarm rate of the degenerate text detector.
// Usage: node generate-responses.mjs URL FIRST_SEED COUNT >> responses.jsonl
import {createRandom} from '../../source/base/random.ts';

const concurrency = 24;
const maxTokens = 48;

const splitList = text => text.split('|');
const topics = splitList(
	'volcanoes|databases|bread|chess|planets|rivers|music|compilers|bicycles|coffee|birds|taxes|football|networks|trees',
);
const languages = splitList('Python|JavaScript|C|Rust|Go|Java|SQL|Bash|HTML|CSS');
const functions = splitList(
	'reverses a string|sorts a list|prints a 3x3 zero matrix|parses a date|counts words|adds two vectors|prints a banner',
);
const chineseSentences = splitList(
	'今天天气很好，我们去公园散步。|请用 Python 写一个排序函数。|北京是中国的首都，有很长的历史。|这个 API 返回 JSON 格式的数据。|我喜欢学习新的语言。|数据库的索引可以加快查询。|你好，请介绍一下你自己。|机器学习需要大量的数据。',
);

const promptsByCategory = {
	prose: pick => `${pick(['Explain', 'Write a short poem about', 'List five facts about'])} ${pick(topics)}.`,
	code: pick => `Write ${pick(languages)} code that ${pick(functions)}. Code only.`,
	json: pick => `Output only a JSON ${pick(['object', 'array of objects', 'schema'])} about ${pick(topics)}.`,
	table: pick => `Output only a ${pick(['Markdown', 'Markdown', 'CSV', 'ASCII'])} table about ${pick(topics)}.`,
	chinese: pick =>
		`${pick(['请重复：', '请用中文回答：', 'Repeat this Chinese text: ', '请改写：'])}${pick(chineseSentences)}`,
};
const categories = Object.keys(promptsByCategory);

async function generateResponse(url, seed) {
	const category = categories[seed % categories.length];
	const content = promptsByCategory[category](createRandom(seed).pickItem);
	const response = await fetch(`${url}/v1/chat/completions`, {
		method: 'POST',
		body: JSON.stringify({messages: [{role: 'user', content}], max_tokens: maxTokens, temperature: 0.7, seed}),
	});
	const {choices, error} = await response.json();
	return {seed, category, text: choices?.[0].message.content, finish_reason: choices?.[0].finish_reason, error};
}

const [url, firstSeed, count] = process.argv.slice(2);
const seeds = Array.from({length: Number(count)}, (_, index) => Number(firstSeed) + index).values();
await Promise.all(
	Array.from({length: concurrency}, async () => {
		for (const seed of seeds) console.log(JSON.stringify(await generateResponse(url, seed)));
	}),
);
