/** Counts of text defects and model names over any number of responses, in bounded memory. */
import type {RequestRecord} from './request.ts';
import type {ResponseTally} from './tap.ts';
import {isCorruption, isDegenerate} from './text-defects.ts';

/** The limit for both the requested models and the names reported for each. */
const maxModelNames = 20;

export const createEmptyTally = (): ResponseTally => ({
	inspected: 0,
	degenerate: 0,
	corrupt: 0,
	defects: {},
	models: [],
});

/** Each API may report its own alias, so names are grouped by API and requested model. */
export function addModelName(
	{models}: Pick<ResponseTally, 'models'>,
	{api = 'chat', response_model: name}: Pick<RequestRecord, 'api' | 'response_model'>,
	requested: string,
) {
	if (!name) return;
	const group = models.find(candidate => candidate.api === api && candidate.requested === requested);
	const entry = group?.reported.find(candidate => candidate.name === name);
	if (entry) entry.responses++;
	else if (group && group.reported.length < maxModelNames) group.reported.push({name, responses: 1});
	else if (!group && models.length < maxModelNames) models.push({api, requested, reported: [{name, responses: 1}]});
}

export function addResponseToTally(tally: ResponseTally, request: RequestRecord, requestedModel: string): void {
	addModelName(tally, request, requestedModel);
	const defects = request.text_defects;
	if (!defects) return;
	tally.inspected++;
	if (defects.some(isDegenerate)) tally.degenerate++;
	if (defects.some(isCorruption)) tally.corrupt++;
	for (const defect of defects) tally.defects[defect] = (tally.defects[defect] ?? 0) + 1;
}
