import {basename} from 'node:path';
import {isDeepStrictEqual} from 'node:util';
import type {Result} from '../results/schema.ts';

export type NamedResult = {name: string; result: Result};

/** One server configuration and its runs. */
export type ServerConfiguration = {
	/** Unique display name: the label or, if the label is ambiguous, the file name. */
	title: string;
	/** The element of `runs` that represents the configuration. */
	representative: NamedResult;
	runs: NamedResult[];
	/** Names of interrupted repeats, which are excluded from `runs`. */
	excludedRuns: string[];
};

export const getResults = ({runs}: ServerConfiguration): Result[] => runs.map(run => run.result);

/** Also checks the levels, because a user can interrupt one level and let the run continue. */
export const isCompleteRun = ({status, levels}: Result): boolean =>
	status === 'complete' && !levels.some(level => level.status === 'interrupted' || level.status === 'pending');

/** An unlabelled run defaults to the model name as its label, which does not identify a configuration. */
export const getExplicitLabel = ({label, server, method}: Result): string | null =>
	label !== '' && (label !== server.model || method.label_given === true) ? label : null;

/** A duplicate run would make the noise estimate too low. */
const deduplicateRuns = (files: NamedResult[]) =>
	files.filter((file, index) => files.findIndex(other => isDeepStrictEqual(other.result, file.result)) === index);

function createConfiguration(files: NamedResult[], title: string): ServerConfiguration {
	const firstCompleteRun = files.find(({result}) => isCompleteRun(result));
	const interruptedRuns = firstCompleteRun
		? files.filter(({result}) => !isCompleteRun(result) && result.status !== 'failed')
		: [];
	const representative = firstCompleteRun ?? (files[0] as NamedResult);
	const otherRuns = files.filter(file => file !== representative && !interruptedRuns.includes(file));
	return {
		title,
		representative,
		runs: deduplicateRuns([representative, ...otherRuns]),
		excludedRuns: interruptedRuns.map(file => file.name),
	};
}

/**
 * Files with the same explicit label are repeats of one configuration. If that yields only one group, each file is its
 * own configuration.
 */
export function groupByConfiguration(files: NamedResult[]): ServerConfiguration[] {
	const byLabel = [...Map.groupBy(files, file => getExplicitLabel(file.result) ?? file).values()];
	const groups = byLabel.length > 1 ? byLabel : files.map(file => [file]);
	const firstFiles = groups.map(group => group[0] as NamedResult);
	const filesByLabel = Map.groupBy(firstFiles, ({result}) => result.label);
	const filesByName = Map.groupBy(firstFiles, ({name}) => basename(name));
	return groups.map(group => {
		const {name, result} = group[0] as NamedResult;
		if (result.label !== '' && (group.length > 1 || filesByLabel.get(result.label)?.length === 1))
			return createConfiguration(group, result.label);
		return createConfiguration(group, filesByName.get(basename(name))?.length === 1 ? basename(name) : name);
	});
}
