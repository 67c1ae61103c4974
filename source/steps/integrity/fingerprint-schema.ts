import * as z from 'zod';
import {optionalNumber, optionalText} from '../../schema/fields.ts';

const fingerprintResponseSchema = z.object({
	prompt_tokens: optionalNumber,
	positions: z
		.array(z.string())
		.describe(
			'One base64 string per output token: the 3-byte hash of that token, then for each top token its 3-byte hash and its negated logprob in thousandths, in 2 bytes; all big-endian',
		),
});

export const fingerprintSchema = z
	.object({
		step: z.int(),
		version: z.int().describe('Version of the prompts. Only fingerprints of one version are comparable'),
		unavailable_reason: optionalText.describe('Why the fingerprint has no responses'),
		noise_kl: optionalNumber.describe(
			'Mean KL divergence between the responses and their cached, batched repeats, in nats',
		),
		responses: z.array(fingerprintResponseSchema).describe('One per prompt, in order'),
	})
	.describe("The server's top logprobs for fixed prompts");
export type Fingerprint = z.infer<typeof fingerprintSchema>;

export const fingerprintRowSchema = z.object({fingerprint: fingerprintSchema.omit({step: true})});
export type MeasuredFingerprint = z.infer<typeof fingerprintRowSchema>['fingerprint'];
