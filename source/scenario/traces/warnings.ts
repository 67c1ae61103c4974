import {formatCount, formatPlural} from '../../base/format.ts';

const formatRequestCount = (occurrences: number) => formatPlural(occurrences, 'request');
const formatSubagentCount = (occurrences: number) => formatPlural(occurrences, 'subagent');

/**
 * Warning messages for each way in which a replay can differ from the recorded traffic, given the number of
 * occurrences.
 */
const warningFormatters = {
	missingSubagent: occurrences =>
		`The requests of ${formatSubagentCount(occurrences)} are missing, and their time counts as a pause. Import the directory that holds the subagents' files.`,
	progressOnly: occurrences =>
		`For ${formatSubagentCount(occurrences)} with no file, the requests are taken from the session's progress lines, which may not show them all.`,
	withoutSize: occurrences => `Left out ${formatRequestCount(occurrences)} with no recorded prompt size.`,
	thinned: occurrences =>
		`The tap had downsampled its oldest ${formatRequestCount(occurrences)}, which can't be replayed. Only the later ones are kept.`,
	unfinished: occurrences => `Left out ${formatRequestCount(occurrences)} that failed or that the client aborted.`,
	unmeasured: occurrences => `Left out ${formatRequestCount(occurrences)} that the tap passed on without measuring.`,
	changedPrompt: occurrences =>
		`The client or the template changed the prompt in ${formatRequestCount(occurrences)}. The replay changes it there too, so it misses on any server.`,
	unknownCause: occurrences =>
		`The tap found no cause for the miss of ${formatRequestCount(occurrences)}. If the prompt had changed there, the replay reuses too much.`,
	unknownType: occurrences => `Left out ${formatRequestCount(occurrences)} of a type other than s or n.`,
	uncounted: tokenCount =>
		`Requests are missing: the session's own totals count ${formatCount(tokenCount)} more prompt tokens than its requests have.`,
	copied: occurrences =>
		`Left out ${formatRequestCount(occurrences)} that a fork copied from an earlier session. To replay that session too, import its file.`,
	missingRollout: occurrences =>
		`The history before ${formatRequestCount(occurrences)} is in an earlier rollout file, so the replay reuses none of it. Import the directory that holds both files.`,
	unrecordedSummary: occurrences =>
		`The request that wrote the summary is missing for ${formatPlural(occurrences, 'compaction')}: the client did not record it.`,
	rewritten: occurrences =>
		`The history was rewritten before ${formatRequestCount(occurrences)}. There the replay reuses only what the provider's cache did.`,
	unexplainedMiss: occurrences =>
		`In ${formatRequestCount(occurrences)} the provider's cache missed most of a prompt that it had just seen. If the client had changed that prompt, the replay reuses too much.`,
	placeholder: occurrences =>
		`In ${formatRequestCount(occurrences)} the output size is only a placeholder, so the replay decodes too little.`,
	withoutTime: occurrences =>
		`No time is recorded for ${formatRequestCount(occurrences)}, so the replay has no pause there.`,
	withoutStart: occurrences =>
		`No start is recorded for ${formatRequestCount(occurrences)}, so the pause before each includes the model's own time.`,
	withoutBlocks: occurrences =>
		`The hash_ids of ${formatRequestCount(occurrences)} are missing or too few, so the replay reuses too little.`,
} satisfies Record<string, (occurrences: number) => string>;

type ImportWarningCode = keyof typeof warningFormatters;

export class ImportWarnings {
	readonly #countsByCode = new Map<string, number>();

	add(code: ImportWarningCode, occurrences = 1): void {
		if (occurrences > 0) this.#countsByCode.set(code, (this.#countsByCode.get(code) ?? 0) + occurrences);
	}

	formatMessages(): string[] {
		return Object.entries(warningFormatters).flatMap(([code, formatMessage]) => {
			const occurrences = this.#countsByCode.get(code);
			return occurrences ? formatMessage(occurrences) : [];
		});
	}
}
