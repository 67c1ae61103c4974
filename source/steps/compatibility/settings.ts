import * as z from 'zod';
import {agentListSchema} from '../fields.ts';
import type {StepSettings} from '../settings.ts';

const schema = z.strictObject({
	kind: z.literal('compatibility'),
	as: agentListSchema.optional().describe('Only these agents, at full size. By default all five, with short prompts'),
});
export type CompatibilityStep = z.infer<typeof schema>;

export const compatibilitySettings: StepSettings<typeof schema> = {schema};
