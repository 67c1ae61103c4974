import * as z from 'zod';
import type {FindingCode} from './finding-codes.ts';

export const findingSchema = z.object({
	// Any string is valid, because a file from another version can contain other codes.
	code: z.string() as z.ZodType<FindingCode>,
	severity: z.enum(['info', 'warning', 'error']),
	step: z.int().nullable().describe('Index of the step that the finding refers to; null for the entire run'),
	level: z.string().nullable().describe('Name of the level that the finding refers to'),
	message: z.string().describe('The observation and its evidence'),
	advice: z.string().describe("Suggested fix, using this engine's flags"),
});
export type Finding = z.infer<typeof findingSchema>;
