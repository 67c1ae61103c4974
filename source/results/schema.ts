import * as z from 'zod';
import {baseResultSchema} from '../schema/base-result.ts';
import {compatibilitySchema} from '../steps/compatibility/schema.ts';
import {fingerprintSchema} from '../steps/integrity/fingerprint-schema.ts';
import {integritySchema} from '../steps/integrity/schema.ts';
import {kvTransferSchema} from '../steps/kv-transfer/schema.ts';
import {capacitySchema, loopSchema} from '../steps/loop/schema.ts';
import {matrixSchema} from '../steps/matrix/schema.ts';
import {needleSchema} from '../steps/needle/schema.ts';
import {cacheTestSchema} from '../steps/shared/cache-test/schema.ts';
import {sweepSchema} from '../steps/sweep/schema.ts';
import {teamSchema} from '../steps/team/schema.ts';
import {toolcallsSchema} from '../steps/toolcalls/schema.ts';

// The long arrays come last in a saved file.
const {watch, requests, telemetry, client, ...leadingFields} = baseResultSchema.shape;

export const resultSchema = z.object({
	...leadingFields,
	toolcalls: z.array(toolcallsSchema),
	loops: z.array(loopSchema),
	cache_tests: z.array(cacheTestSchema),
	capacity: capacitySchema,
	teams: z.array(teamSchema),
	matrices: z.array(matrixSchema),
	long_context: z.array(needleSchema),
	sweeps: z.array(sweepSchema),
	kv_transfers: z.array(kvTransferSchema),
	compatibility: z.array(compatibilitySchema),
	integrity: z.array(integritySchema),
	fingerprint: fingerprintSchema.nullable(),
	watch,
	requests,
	telemetry,
	client,
});
export type Result = z.infer<typeof resultSchema>;
