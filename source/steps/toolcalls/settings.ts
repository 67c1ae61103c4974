import * as z from 'zod';
import {repeatsSchema} from '../fields.ts';
import type {StepSettings} from '../settings.ts';

const schema = z.strictObject({
	kind: z.literal('toolcalls'),
	repeats: repeatsSchema.default(1),
	plain_reply: z.boolean().default(false).describe('Also check that an ordinary response is well-formed'),
	parser_probes: z
		.enum(['none', 'editing', 'all'])
		.default('none')
		.describe("Which probes of the server's tool parser to run once: the three for editing files, or all ten"),
});
export type ToolcallsStep = z.infer<typeof schema>;

export const toolcallsSettings: StepSettings<typeof schema> = {schema};
