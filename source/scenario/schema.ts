import * as z from 'zod';
import {limits} from '../base/limits.ts';
import {workloads} from '../steps/all-workloads.ts';

type StepSchema = (typeof workloads)[number]['schema'];

const stepSchema = z.discriminatedUnion('kind', workloads.map(({schema}) => schema) as [StepSchema, ...StepSchema[]]);

export const scenarioSchema = z.strictObject({
	$schema: z.string().optional(),
	name: z.string().min(1).max(200),
	description: z.string().optional(),
	steps: z.array(stepSchema).min(1).max(limits.steps),
});
export type Scenario = z.infer<typeof scenarioSchema>;
