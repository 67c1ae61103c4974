/** Upgrades the results and journals of earlier versions as they are read. */

import {createRedactor, type Redactor, redactionMask} from '../../api/http/secrets.ts';
import {getByPath, isObject, parseObject} from '../../base/json.ts';
import {computeMean} from '../../base/statistics.ts';
import {openai} from '../../engines/openai.ts';
import type {Mode} from '../../schema/base-result.ts';
import {type Claim, type ClaimId, createClaim} from '../../schema/claims.ts';
import {createEmptyServer, emptyRequestRecord} from '../../schema/empty.ts';
import type {RunHeader, RunRecord} from '../../schema/records.ts';
import {formatSentence} from '../../schema/rule.ts';
import {filterObjects, type UnvalidatedObject} from '../../schema/validate.ts';
import type {Watch} from '../../schema/watch.ts';
import {describeExtraBody, extractExtraBodySecrets, isTooDeep} from '../../server/extra-body.ts';
import type {JsonFields} from '../../server/optional-fields.ts';
import {createEvent, formatServerChangeText, restartEventText} from '../../watch/result/events.ts';
import {createWallClock} from '../../watch/result/wall-clock.ts';
import {buildResultClaims} from '../claims/all-claims.ts';
import type {Result} from '../schema.ts';

const inferLevelRole = (kind: unknown, name: unknown) =>
	kind === 'loop' && String(name).startsWith('probe ') ? 'probe' : 'load';

/** Up to 0.2.0 a journal had no `mode`: a watch or a tap was a scenario without steps. */
function inferMode({name, steps}: RunHeader['scenario']): Mode {
	if (steps.length > 0) return 'run';
	return name === 'tap' ? 'tap' : 'watch';
}

/** Among levels with the same name, a request belongs to the last one that started before it was sent. */
function findRequestLevel(
	request: UnvalidatedObject,
	sameNameLevels: UnvalidatedObject[] = [],
): UnvalidatedObject | undefined {
	const hasStartedBeforeRequest = ({started_s}: UnvalidatedObject) =>
		typeof started_s === 'number' && started_s <= Number(request.sent_s);
	return sameNameLevels.findLast(hasStartedBeforeRequest) ?? sameNameLevels[0];
}

/** Version 0.1.0 identified levels by name only. Adds each level's `index` and `role`, and the references to it. */
function addLevelIndexes(file: UnvalidatedObject): void {
	const levels = filterObjects(file.levels);
	for (const stepLevels of Map.groupBy(levels, level => level.step).values()) {
		for (const [index, level] of stepLevels.entries()) {
			level.index ??= index;
			level.role ??= inferLevelRole(level.kind, level.name);
		}
	}
	const byName = Map.groupBy(levels, level => `${level.step} ${level.name}`);
	for (const request of filterObjects(file.requests)) {
		request.level_index ??= findRequestLevel(request, byName.get(`${request.step} ${request.level}`))?.index ?? 0;
	}
	const findLevelIndex = (step: unknown, name: unknown) => byName.get(`${step} ${name}`)?.[0]?.index;
	for (const loop of filterObjects(file.loops)) {
		for (const [position, level] of filterObjects(loop.levels).entries())
			level.index ??= findLevelIndex(loop.step, level.name) ?? position;
	}
	for (const matrix of filterObjects(file.matrices)) {
		for (const round of filterObjects(matrix.core_round_data)) {
			const index = findLevelIndex(matrix.step, `${round.case} r${round.repeat}`);
			if (index !== undefined) round.level_index ??= index;
		}
	}
}

const findLevelsWithoutTurnMean = (file: UnvalidatedObject) =>
	filterObjects(file.loops).flatMap(({step, levels}) =>
		filterObjects(levels).flatMap(level => (level.turn_mean_s === undefined ? {step, level} : [])),
	);

/** Whether `migrateResult` needs the file's `requests` to complete `header`. */
export const needsRequestsToMigrate = (header: UnvalidatedObject): boolean =>
	findLevelsWithoutTurnMean(header).length > 0;

/** Computes `turn_mean_s`, which version 0.1.0 did not save. Requires level indexes. */
function addTurnMeans(file: UnvalidatedObject): void {
	const incompleteLevels = findLevelsWithoutTurnMean(file);
	if (incompleteLevels.length === 0) return;
	const succeededRequests = filterObjects(file.requests).filter(request => request.outcome === 'ok');
	const requestsByLevel = Map.groupBy(succeededRequests, request => `${request.step} ${request.level_index}`);
	for (const {step, level} of incompleteLevels)
		level.turn_mean_s = computeMean(
			(requestsByLevel.get(`${step} ${level.index}`) ?? []).map(request => request.e2e_s as number),
		);
}

/** Migrates `file` in place, before validation. */
export function migrateResult(file: UnvalidatedObject): UnvalidatedObject {
	file.mode ??= file.tap ? 'tap' : file.watch ? 'watch' : 'run';
	addLevelIndexes(file);
	addTurnMeans(file);
	return file;
}

/** Version 0.1.0 saved no events, but its restarts and server changes imply some. */
function deriveWatchEvents({generated, telemetry}: Result, watch: Watch): NonNullable<Watch['events']> {
	const {toUnix} = createWallClock(watch, generated);
	return [
		...telemetry.restarts_s.map(t_s => createEvent(0, 'server_restarted', t_s, restartEventText)),
		...watch.changes.map(change => createEvent(0, 'server_changed', change.t_s, formatServerChangeText(change))),
	]
		.sort((a, b) => a.began_s - b.began_s)
		.map((event, index) => {
			const began = new Date(toUnix(event.began_s) * 1000).toISOString();
			return {...event, id: index + 1, ended_s: event.began_s, began, ended: began};
		});
}

/** Adds the events, interval start times and chart weights that a version 0.1.0 watch lacks, in place. */
export function addMissingWatchFields(result: Result): Result {
	const {watch} = result;
	if (!watch || watch.events) return result;
	let previousEnd_s = 0;
	for (const interval of [...watch.former_intervals, ...watch.intervals]) {
		interval.from_s ??= previousEnd_s;
		if (interval.decode_s === undefined) interval.decode_s = interval.t_s - interval.from_s;
		if (interval.lookup_tokens === undefined) interval.lookup_tokens = interval.prompt_tokens || 1;
		previousEnd_s = interval.t_s;
	}
	watch.events = deriveWatchEvents(result, watch);
	result.claims = buildResultClaims(result);
	return result;
}

const criterionClaimIds = new Map<string, ClaimId>([
	['require', 'requirement'],
	['slo', 'slo'],
	['baseline', 'baseline'],
]);

/** A check of version 0.2.0 saved its requirements, SLO and baseline only as gate lines, so their failures are converted. */
function convertFailedGateLines({gate}: Result, claims: Claim[]): Claim[] {
	const hasFailure = claims.some(({status}) => status === 'fail');
	return (gate?.lines ?? []).flatMap(({name, reason}) => {
		const [prefix = '', subject = null] = name.split(' ');
		const id = criterionClaimIds.get(prefix);
		if (reason === null || (!id && hasFailure)) return [];
		const evidence = {subject: id ? subject : name, observed: 1, total: 1};
		return createClaim(id ?? 'requirement', 'fail', formatSentence(reason), evidence);
	});
}

/** Results up to version 0.2.0, and other tools' files, have no `claims`. Derives them in place, after validation. */
export function addMissingClaims(result: Result): Result {
	if (result.claims.length > 0) return result;
	const claims = buildResultClaims(result);
	result.claims = [...claims, ...convertFailedGateLines(result, claims)];
	return result;
}

/**
 * Returns a function that fills in the fields that earlier versions omitted. It must receive one journal's records in
 * order.
 */
export function createRecordMigrator(): (record: RunRecord) => RunRecord {
	let step: number | undefined;
	let level_index = 0;
	return record => {
		if ('advice' in record && record.advice) record.advice = {...openai.advice, ...record.advice};
		if (record.type === 'run') {
			record.mode ??= inferMode(record.scenario);
			record.advice ??= openai.advice;
			record.server = {...createEmptyServer(), ...record.server};
		} else if (record.type === 'plan') {
			for (const plan of record.levels) plan.role ??= 'load';
		} else if (record.type === 'level') {
			record.plan.role ??= inferLevelRole(record.kind, record.plan.name);
			level_index = record.step === step ? level_index + 1 : 0;
			step = record.step;
		} else if (record.type === 'request' && record.request.level_index === undefined) {
			record.request = {...emptyRequestRecord, ...record.request, level_index};
		}
		return record;
	};
}

/** Result fields in which a server or the user could have repeated a secret. */
const freeTextFieldPattern = /^(advice|detail|error|label|message|notes|proof|reason|status_reason|verdict)$/;

function redactFreeText(value: unknown, redactor: Redactor): void {
	if (typeof value !== 'object' || value === null) return;
	const container = value as JsonFields;
	for (const [key, item] of Object.entries(container)) {
		if (typeof item === 'string' && freeTextFieldPattern.test(key)) container[key] = redactor.redactSecrets(item);
		else if (key === 'errors' && isObject(item)) container[key] = redactErrorCounts(item, redactor);
		else redactFreeText(item, redactor);
	}
}

/** Merges the counts of messages that differed only in a secret. */
function redactErrorCounts(errors: JsonFields, redactor: Redactor): JsonFields {
	const counts = new Map<string, number>();
	for (const [message, count] of Object.entries(errors)) {
		const redactedMessage = redactor(message);
		counts.set(redactedMessage, (counts.get(redactedMessage) ?? 0) + Number(count));
	}
	return Object.fromEntries(counts);
}

/** Extracts the string values, excluding keys, from truncated JSON text. */
const extractStringValues = (text: string): string[] =>
	[...text.matchAll(/"((?:[^"\\]|\\.)*)"?(\s*:)?/g)].flatMap(([, value = '', colon]) => (colon ? [] : [value]));

/**
 * Results of version 0.1.0 contain most --extra-body strings in plain text. Redacts them in a loaded result, in place.
 */
export function redactSavedSecrets<SavedResult extends object>(result: SavedResult): SavedResult {
	const method = getByPath(result, 'method');
	if (!isObject(method) || !method.extra_body) return result;
	const text = typeof method.extra_body === 'string' ? method.extra_body : JSON.stringify(method.extra_body);
	const parsed = parseObject(text);
	const fields = isTooDeep(parsed) ? null : parsed;
	const strings = fields ? extractExtraBodySecrets(fields).map(secret => secret.text) : extractStringValues(text);
	if (strings.length === 0) return result;
	const redactor = createRedactor([], strings);
	redactor.allowModel(String(getByPath(result, 'server.model')));
	method.extra_body = fields ? describeExtraBody(fields, createRedactor([])) : redactionMask;
	redactFreeText(result, redactor);
	return result;
}
