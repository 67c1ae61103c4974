import {existsSync, readdirSync, statSync} from 'node:fs';
import {join} from 'node:path';
import {UserError} from '../../base/errors.ts';
import {createReadError} from '../../base/files/read.ts';
import {getJournalPath} from '../../journal/journal.ts';
import {readSummary} from '../../results/store/summary-reader.ts';
import type {NamedResult} from '../configurations.ts';

export type DirectoryContents = {
	/** Results without their requests and samples. */
	runs: NamedResult[];
	/** Results that could not be read, each with an error message that names the file. */
	damaged: {file: string; reason: string}[];
	/** JSON files that are not a run with a valid date. */
	other: string[];
};

function listJsonFiles(directory: string): string[] {
	let names: string[];
	try {
		names = readdirSync(directory).sort();
	} catch (error) {
		throw createReadError(directory, error);
	}
	const supersededJournals = new Set(names.map(getJournalPath));
	return names
		.filter(name => /\.json(\.journal)?$/i.test(name) && !supersededJournals.has(name))
		.map(name => join(directory, name))
		.filter(path => existsSync(path) && statSync(path).isFile());
}

/** Reads every run saved in `directory`. An invalid file does not prevent reading the others. */
export async function readResultDirectory(directory: string): Promise<DirectoryContents> {
	const contents: DirectoryContents = {runs: [], damaged: [], other: []};
	for (const file of listJsonFiles(directory)) {
		try {
			const result = await readSummary(file);
			if (result && !Number.isNaN(Date.parse(result.generated))) contents.runs.push({name: file, result});
			else contents.other.push(file);
		} catch (error) {
			if (!(error instanceof UserError)) throw error;
			contents.damaged.push({file, reason: error.message});
		}
	}
	return contents;
}
