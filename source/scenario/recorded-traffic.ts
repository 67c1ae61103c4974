import {statSync} from 'node:fs';
import {UserError} from '../base/errors.ts';
import type {TraceRequest} from '../steps/trace.ts';
import type {Scenario} from './schema.ts';
import {findTraceFiles} from './traces/files.ts';
import {readTraces} from './traces/read.ts';
import {scheduleRequests} from './traces/schedule.ts';

/** Limits the error message, because a directory can produce one note per file. */
const maxNotesInError = 5;

const findScenarioTrace = ({steps}: Scenario): TraceRequest[] | undefined =>
	steps.map(step => ('trace' in step ? step.trace : undefined)).find(trace => trace !== undefined);

/** Reads the requests from any input that `import` accepts, or from a scenario that contains a trace. */
export async function readRecordedTraffic(
	path: string,
	loadScenario: (file: string) => Promise<Scenario>,
	onNotice: (note: string) => void,
): Promise<TraceRequest[]> {
	const discoveredTraces = await findTraceFiles([path]);
	const isScenario = /\.ya?ml$/i.test(path) && statSync(path).isFile();
	const parsedTraces = isScenario ? null : await readTraces(discoveredTraces);
	if (parsedTraces && parsedTraces.recording.requests.length > 0) {
		for (const note of parsedTraces.notes) onNotice(note);
		return [...scheduleRequests(parsedTraces.recording)];
	}
	const trace = isScenario || /\.json$/i.test(path) ? findScenarioTrace(await loadScenario(path)) : undefined;
	if (trace) return trace;
	const errorMessage = `${path} holds no client's requests. from takes a tap's result, a Claude Code or Codex transcript, or a scenario that turnscope import wrote.`;
	throw new UserError([...(parsedTraces?.notes.slice(0, maxNotesInError) ?? []), errorMessage].join('\n'));
}
