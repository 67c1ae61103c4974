/**
 * The journal's file format. The record types are inferred from it, and a test compares it with
 * fixtures/journal.schema.json, so that renaming a property cannot change the format unnoticed. Records are not parsed
 * with it at run time: writing is on the measuring hot path, and recovery accepts whatever it can aggregate.
 */

import * as z from 'zod';
import {baseResultSchema} from './base-result.ts';
import {plannedLevelSchema} from './level.ts';
import {replicaSampleSchema} from './replicas.ts';
import {requestSchema} from './request.ts';
import {requestAuditSchema} from './request-audit.ts';
import {adviceSchema, hardwareSchema, serverSchema} from './server.ts';
import {tappedRequestSchema, unmeasuredSchema} from './tap.ts';
import {livenessSchema} from './tap-checks.ts';
import {tapStatePartSchema} from './tap-state.ts';
import {clientSampleSchema, gpuSampleSchema, serverSampleSchema} from './telemetry.ts';
import {watchRecordSchema} from './watch.ts';

const defineRecord = <Type extends string, Shape extends z.ZodRawShape>(type: Type, shape: Shape) =>
	z.object({type: z.literal(type), ...shape});

const t_s = z.number();

export const runHeaderSchema = baseResultSchema
	.pick({
		schema_version: true,
		generated: true,
		mode: true,
		simulated: true,
		label: true,
		dimensions: true,
		notes: true,
		scenario: true,
		method: true,
		server: true,
		hardware: true,
		software: true,
	})
	.extend({advice: adviceSchema});

/** The part of the header that changes when a watched server is replaced. */
export const serverHeaderSchema = runHeaderSchema.pick({
	simulated: true,
	label: true,
	server: true,
	software: true,
	advice: true,
});

export const runOutcomeSchema = z.object({status: baseResultSchema.shape.status, reason: z.string().nullable()});

/**
 * Identifies the process that writes a journal. A PID alone is insufficient, because PIDs are reused and are local to a
 * machine.
 */
export const writerIdSchema = z.object({system: z.string(), pid: z.int(), started: z.string()});

/**
 * One journal line per event of a run, in order. The first record is `run`. Levels never overlap, so `request`, `row`
 * and `over_window` belong to the latest `level`. Each step kind's schema.ts defines its `params` and `row`.
 */
export const runRecordSchema = z.discriminatedUnion('type', [
	defineRecord('run', {...runHeaderSchema.shape, writer: writerIdSchema.nullable().optional()}),
	defineRecord('learned', {
		server: serverSchema.exactPartial().exactOptional(),
		hardware: hardwareSchema.exactPartial().exactOptional(),
		method: baseResultSchema.shape.method.exactOptional(),
		advice: adviceSchema.exactOptional(),
	}),
	defineRecord('replaced', {t_s, ...serverHeaderSchema.shape}),
	defineRecord('plan', {
		step: z.int(),
		kind: z.string(),
		levels: z.array(plannedLevelSchema),
		params: z.unknown().optional(),
	}),
	defineRecord('level', {t_s, step: z.int(), kind: z.string(), plan: plannedLevelSchema, params: z.unknown()}),
	defineRecord('request', {t_s, request: requestSchema}),
	// Replaces the previous `audit` record.
	defineRecord('audit', {audit: requestAuditSchema}),
	// The level was paused while turnscope waited for the server's counters.
	defineRecord('paused', {from_s: z.number(), to_s: z.number()}),
	defineRecord('row', {row: z.unknown()}),
	defineRecord('over_window', {requests: z.int()}),
	defineRecord('level_end', {t_s, how: z.enum(['done', 'skipped', 'interrupted'])}),
	defineRecord('server_sample', {sample: serverSampleSchema, replicas: z.array(replicaSampleSchema).exactOptional()}),
	// Invalidates the samples since `since_s`, because they came from several workers.
	defineRecord('samples_withdrawn', {since_s: z.number()}),
	defineRecord('gpu_sample', {sample: gpuSampleSchema}),
	defineRecord('client_sample', {sample: clientSampleSchema}),
	// Replaces `records` records that could not be written, of which `tap_requests` were requests of a tap.
	defineRecord('journal_gap', {records: z.int(), tap_requests: z.int()}),
	defineRecord('tap_listening', {url: z.string()}),
	defineRecord('tap_request', tappedRequestSchema.shape),
	// `count` defaults to 1.
	defineRecord('tap_unmeasured', {t_s, reason: unmeasuredSchema, count: z.int().exactOptional()}),
	// Written when `liveness` changes.
	defineRecord('tap_liveness', {t_s, liveness: livenessSchema}),
	// Replaces the earlier tap records when a long journal is compacted.
	defineRecord('tap_state', {t_s, part: tapStatePartSchema}),
	watchRecordSchema,
	defineRecord('end', {t_s, ...runOutcomeSchema.shape}),
]);
