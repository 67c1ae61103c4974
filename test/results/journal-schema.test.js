import {existsSync, linkSync, readFileSync, watch, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {expect, onTestFinished, test} from 'vitest';
import {createRecordMigrator} from '../../source/results/store/migrate.ts';
import {getWorkloadKind, workloads} from '../../source/steps/all-workloads.ts';
import {createTempDirectory, runCli} from '../helpers/cli.js';
import {buildJournalJsonSchema, parseJournalRecords, recordSchemasByKind} from '../helpers/journal-schema.js';
import {listReleasedFiles, resolveReleasedPath} from '../helpers/released-files.js';
import {startTestSimulator} from '../helpers/simulator.js';

const stepKindNames = new Set(workloads.map(getWorkloadKind));

const readRecords = path =>
	readFileSync(path, 'utf8')
		.trim()
		.split('\n')
		.map(line => JSON.parse(line));

/** Runs `args` and returns the records of its journal. A hard link preserves the journal, which the run deletes. */
async function captureJournalRecords(args) {
	const directory = createTempDirectory();
	const [resultPath, journalPath, linkPath] = ['a.json', 'a.json.journal', 'link'].map(name => join(directory, name));
	const watcher = watch(directory, () => {
		if (existsSync(journalPath) && !existsSync(linkPath)) linkSync(journalPath, linkPath);
	});
	onTestFinished(() => watcher.close());
	await runCli([...args, '--out', resultPath]);
	return readRecords(linkPath);
}

// A difference is a change of the file format. If a key is renamed or becomes required, migrate the older journals in
// migrate.ts. Then accept the change: npx vitest run --project unit test/results/journal-schema.test.js --update
test('the journal format is unchanged', async () => {
	const text = `${JSON.stringify(buildJournalJsonSchema(), null, '\t')}\n`;
	await expect(text).toMatchFileSnapshot('../../fixtures/journal.schema.json');
});

test('every step kind has record schemas', () => {
	expect(new Set(Object.keys(recordSchemasByKind))).toEqual(stepKindNames);
});

test.each(listReleasedFiles(/\.journal$/))('%s is valid after migration, with no unknown key', file => {
	const records = readRecords(resolveReleasedPath(file)).map(createRecordMigrator());
	expect(parseJournalRecords(records)).toEqual(records);
});

test('a new journal of every step kind is valid, with no unknown key', async () => {
	const startServer = async () => (await startTestSimulator({speed: 200, window: 65_536, pool_tokens: 65_536})).url;
	const urlFlags = ['--url', await startServer(), '--dst-url', await startServer()];
	const releasedScenario = readFileSync(resolveReleasedPath('0.2.0/every-step.yaml'), 'utf8');
	const scenarioPath = join(createTempDirectory(), 'scenario.yaml');
	writeFileSync(scenarioPath, `${releasedScenario}  - {kind: integrity, depth_tokens: 2048}\n`);
	const records = await captureJournalRecords(['run', scenarioPath, ...urlFlags]);
	expect(new Set(records.filter(({type}) => type === 'level').map(({kind}) => kind))).toEqual(stepKindNames);
	expect(parseJournalRecords(records)).toEqual(records);
}, 120_000);
