import * as z from 'zod';
import {type Claim, type ClaimId, claimStatuses} from './claims.ts';
import {optionalText} from './fields.ts';

/** Separate from claims.ts, which the dashboard loads and which therefore must not import zod. */
export const claimSchema: z.ZodType<Claim> = z.object({
	// Any string is valid, because a file from another version can contain other ids.
	id: z.string() as z.ZodType<ClaimId>,
	subject: optionalText.describe('Distinguishes claims with the same id: a client, a condition or a requirement key'),
	status: z.enum(claimStatuses).describe('unknown until there is evidence'),
	observed: z.number().describe('Number of observations that contradict the claim'),
	total: z.number().describe('Number of observations that could have contradicted the claim'),
	detail: z.string(),
	fix: optionalText,
});
