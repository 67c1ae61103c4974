import * as z from 'zod';
import {optionalNumber, optionalText} from './fields.ts';

export const driftSchema = z
	.object({
		status: z.enum(['same', 'changed', 'unknown']),
		kl: optionalNumber.describe('Lower bound of the mean KL divergence from the baseline per position, in nats'),
		interval: z.tuple([z.number(), z.number()]).nullable().describe('95% confidence interval of kl'),
		noise_kl: optionalNumber.describe('Mean noise_kl of the two fingerprints: the kl to expect without any change'),
		positions: z.int().describe('Number of scored positions'),
		prompt_change: z
			.enum(['tokenizer', 'template'])
			.nullable()
			.describe('What the token counts of the prompts show to have changed'),
		reason: optionalText.describe('Why the status is unknown'),
	})
	.describe("How far the output distribution is from the baseline's; set by a check that has a baseline");
export type Drift = z.infer<typeof driftSchema>;
