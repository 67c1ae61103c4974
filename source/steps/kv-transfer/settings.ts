import * as z from 'zod';
import {createOneOrMoreSchema, promptTokensSchema, repeatsSchema} from '../fields.ts';
import {describeIfIneffective, type StepSettings} from '../settings.ts';
import {mooncakeBootstrapPort} from './handshakes.ts';

const schema = z.strictObject({
	kind: z.literal('kv-transfer'),
	connector: z.enum(['nixl', 'mooncake']).default('nixl'),
	input_tokens: createOneOrMoreSchema(promptTokensSchema.min(32)).default(
		Array.from({length: 9}, (_, index) => 512 * 2 ** index),
	),
	repeats: repeatsSchema.default(5),
	kv_bytes_per_token: z
		.number()
		.positive()
		.optional()
		.describe('KV cache size per token in bytes, used to compute GB/s'),
	bootstrap_port: z
		.int()
		.min(1)
		.max(65_535)
		.default(mooncakeBootstrapPort)
		.describe('Port of the Mooncake bootstrap server on the host of --url'),
});
export type KvTransferStep = z.infer<typeof schema>;

export const kvTransferSettings: StepSettings<typeof schema> = {
	schema,
	findIneffectiveKeys: step => ({
		bootstrap_port: describeIfIneffective(step.connector !== 'mooncake', 'only connector: mooncake has such a port.'),
	}),
};
