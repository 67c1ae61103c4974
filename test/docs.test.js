import {existsSync, readdirSync, readFileSync, writeFileSync} from 'node:fs';
import {dirname, join} from 'node:path';
import {fileURLToPath} from 'node:url';
import {expect, test} from 'vitest';
import {buildFindingsPage} from '../scripts/findings-page.mjs';
import {flagTable} from '../source/cli/flags.ts';
import {loadScenario} from '../source/scenario/load.ts';
import {findingDefinitions} from '../source/schema/finding-codes.ts';
import {createTempDirectory} from './helpers/cli.js';
import {buildPublishedSchema} from './helpers/schemas.js';

const projectRoot = fileURLToPath(new URL('..', import.meta.url));
const readProjectFile = path => readFileSync(join(projectRoot, path), 'utf8');
const listFiles = (directory, extension) =>
	readdirSync(join(projectRoot, directory), {recursive: true}).flatMap(name =>
		name.endsWith(extension) ? [join(directory, name)] : [],
	);
const pages = ['readme.md', 'changelog.md', ...listFiles('docs', '.md')];

// After a change to a schema: npx vitest run test/docs.test.js --update
test.each(['scenario', 'result'])('the published JSON Schema of a %s is current', async name => {
	const text = `${JSON.stringify(buildPublishedSchema(name), null, '\t')}\n`;
	await expect(text).toMatchFileSnapshot(`../docs/${name}.schema.json`);
});

test('every link resolves to a file', () => {
	const links = pages.flatMap(page =>
		[...readProjectFile(page).matchAll(/]\((?!https?:|#)([^)#]+)/g)].map(([, path]) => join(dirname(page), path)),
	);
	expect(links.length).toBeGreaterThan(20);
	expect(links.filter(path => !existsSync(join(projectRoot, path)))).toEqual([]);
});

test('every anchor link resolves to a heading', () => {
	const toAnchor = heading =>
		heading
			.toLowerCase()
			.replaceAll(/[^\w -]/g, '')
			.replaceAll(' ', '-');
	const listAnchors = page => [...readProjectFile(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) => toAnchor(heading));
	const links = pages.flatMap(page =>
		[...readProjectFile(page).matchAll(/]\((?!https?:)([^)#]*)#([^)]+)/g)].map(([, path, anchor]) => ({
			page: path ? join(dirname(page), path) : page,
			anchor,
		})),
	);
	expect(links.length).toBeGreaterThan(20);
	expect(links.filter(({page, anchor}) => !listAnchors(page).includes(anchor))).toEqual([]);
});

// After a change to a finding code: npm run docs
test('the findings page is current', () => {
	const page = readProjectFile('docs/findings.md');
	expect(page).toBe(buildFindingsPage());
	expect(Object.keys(findingDefinitions).filter(code => !page.includes(`- \`${code}\``))).toEqual([]);
});

test('every flag is in the manual', () => {
	expect(Object.keys(flagTable).filter(flag => !readProjectFile('docs/commands.md').includes(`--${flag}`))).toEqual([]);
});

test('the example scenarios load', async () => {
	const examples = pages.flatMap(page =>
		[...readProjectFile(page).matchAll(/```yaml\n(.*?)```/gs)].map(([, text]) => text),
	);
	const scenarios = examples.filter(text => /^steps:/m.test(text));
	expect(scenarios.length).toBeGreaterThan(0);
	for (const text of scenarios) {
		const path = join(createTempDirectory(), 'example.yaml');
		writeFileSync(path, text);
		expect((await loadScenario(path)).steps.length).toBeGreaterThan(0);
	}
});
