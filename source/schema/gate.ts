import * as z from 'zod';
import {optionalText} from './fields.ts';

const gateLineSchema = z.object({
	name: z.string(),
	status: z
		.enum(['pass', 'warning', 'fail', 'untested', 'info'])
		.describe('untested means undetermined and fails the check like fail; info is informational only'),
	text: z.string().describe('The observed result'),
	reason: optionalText.describe('Why this line fails the check; null if it does not'),
});
export type GateLine = z.infer<typeof gateLineSchema>;

export const gateSchema = z.object({
	pass: z.boolean(),
	reasons: z.array(z.string()).describe('Why the check failed; empty when it passed'),
	warnings: z.array(z.string()).describe('Warnings that do not fail the check: mostly finding codes'),
	verdict: z.string().describe('Final sentence of the check; starts with PASS or FAIL'),
	lines: z.array(gateLineSchema).describe('One line per criterion'),
});
export type Gate = z.infer<typeof gateSchema>;
