import {formatPlural} from '../../base/format.ts';
import {loopStepSchema} from '../../steps/loop/settings.ts';
import type {TraceReadResult} from './read.ts';
import {scheduleRequests} from './schedule.ts';

const maxLineBytes = 256;

/** Serializes the scenario as JSON, which is valid YAML and loads much faster, with one request per line. */
export function serializeScenario({recording, fileCount, skippedLines, notes}: TraceReadResult) {
	const {max_pause_s, speed} = loopStepSchema.parse({kind: 'loop'});
	const summary = {
		formats: [...recording.formats],
		files: fileCount,
		requests: recording.requests.length,
		threads: 0,
		prompt_tokens: 0,
		output_tokens: 0,
		max_context_tokens: 0,
		capped_pauses: 0,
		skipped_lines: skippedLines,
		notes: [...notes],
	};
	// Strings would need five times the memory of a buffer. Buffer pages that are never written use no physical memory.
	const buffer = Buffer.allocUnsafe((summary.requests + 2) * maxLineBytes);
	let byteLength = 0;
	const appendText = (text: string) => {
		byteLength += buffer.write(text, byteLength);
	};
	appendText(`{
  "name": "imported",
  "description": "A replay of ${formatPlural(summary.requests, `${summary.formats.join(' and ')} request`)}",
  "steps": [{
    "kind": "loop",
    "agents": 1,
    "mode": "warm",
    "speed": ${speed},
    "max_pause_s": ${max_pause_s},
    "trace": [`);
	let separator = '';
	const arrivalTimes: number[] = [];
	for (const request of scheduleRequests(recording)) {
		appendText(`${separator}\n      ${JSON.stringify(request)}`);
		separator = ',';
		summary.threads = Math.max(summary.threads, request.thread + 1);
		summary.prompt_tokens += request.context_tokens;
		summary.output_tokens += request.output_tokens;
		summary.max_context_tokens = Math.max(summary.max_context_tokens, request.context_tokens);
		if ((request.pause_s ?? 0) > max_pause_s) summary.capped_pauses++;
		if (request.at_s !== undefined) arrivalTimes.push(request.at_s);
	}
	arrivalTimes.sort((first, second) => first - second);
	summary.capped_pauses += arrivalTimes.filter(
		(at_s, index) => at_s - (arrivalTimes[index - 1] ?? 0) > max_pause_s,
	).length;
	if (summary.capped_pauses > 0) {
		const pauseCountText = formatPlural(summary.capped_pauses, 'pause');
		summary.notes.push(`The replay cuts ${pauseCountText} to ${max_pause_s} s. To keep them, raise max_pause_s.`);
	}

	appendText('\n    ]\n  }]\n}\n');
	return {bytes: buffer.subarray(0, byteLength), summary};
}
