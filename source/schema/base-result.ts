import * as z from 'zod';
import {claimSchema} from './claim-schema.ts';
import {driftSchema} from './drift.ts';
import {dictionary, optionalText} from './fields.ts';
import {findingSchema} from './finding.ts';
import {gateSchema} from './gate.ts';
import {levelSchema} from './level.ts';
import {routingSchema} from './replicas.ts';
import {requestSchema} from './request.ts';
import {requestAuditSchema} from './request-audit.ts';
import {hardwareSchema, serverSchema} from './server.ts';
import {speculationSchema} from './speculation.ts';
import {tapSchema} from './tap.ts';
import {clientSchema, telemetrySchema} from './telemetry.ts';
import {cacheTiersSchema} from './tiers.ts';
import {watchSchema} from './watch.ts';

export const schemaVersion = 1;

/** Fields common to every run. A full result adds one section per kind of step. */
export const baseResultSchema = z.object({
	schema_version: z.literal(schemaVersion),
	generated: z.string().describe('When the run began'),
	mode: z.enum(['run', 'watch', 'tap']).describe('What was measured; a check is a run with a gate'),
	status: z.enum(['complete', 'interrupted', 'failed', 'running']),
	status_reason: optionalText,
	simulated: z.boolean(),
	label: z.string(),
	dimensions: z.record(z.string(), z.string()),
	notes: optionalText,
	duration_s: z.number().nullable(),
	verdict: z.string().describe('The outcome in one sentence'),
	claims: z.array(claimSchema).describe('The statements from which verdict, gate and exit status are derived'),
	drift: driftSchema.optional(),
	gate: gateSchema.nullable().describe('The outcome of turnscope check; null for any other run'),
	scenario: z
		.looseObject({name: z.string(), steps: z.array(z.looseObject({kind: z.string()}))})
		.describe('The scenario with every default and override applied, so that it can be run again'),
	method: dictionary,
	server: serverSchema,
	hardware: hardwareSchema,
	software: z.record(z.string(), optionalText),
	findings: z.array(findingSchema),
	audit: requestAuditSchema.nullable().describe('Every request that was sent, by outcome; null for a watch or a tap'),
	levels: z.array(levelSchema),
	routing: routingSchema.nullable().describe('Load handled by each of server.replicas; null without their metrics'),
	cache_tiers: cacheTiersSchema.nullable().describe('Null if the engine does not report cache hits by tier'),
	speculation: speculationSchema.nullable().describe('Null if the engine reports no speculative decoding drafts'),
	tap: tapSchema.nullable(),
	watch: watchSchema.nullable(),
	requests: z.array(requestSchema),
	telemetry: telemetrySchema,
	client: clientSchema,
});
export type BaseResult = z.infer<typeof baseResultSchema>;
export type Mode = BaseResult['mode'];
