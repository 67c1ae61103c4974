import * as z from 'zod';
import {optionalNumber, optionalText} from './fields.ts';
import {replicaSchema} from './replicas.ts';

export const serverSchema = z.object({
	url: z.string().describe('URL without password or query string'),
	engine: z.string().describe('Such as vllm, sglang, llama.cpp, ollama or simulator; openai for any other'),
	engine_name: z.string().describe('Display name of the engine'),
	version: optionalText,
	model: z.string(),
	model_hides_home: z
		.boolean()
		.optional()
		.describe('The server lists the model by a path whose home directory is replaced here with ~'),
	model_detail: optionalText.describe('Distinguishes models with the same name: weights, size or quantisation'),
	cpu_share: z.number().optional().describe('Fraction of the loaded model in CPU memory, if the server states it'),
	window: optionalNumber.describe('Context length: maximum prompt plus output tokens per request'),
	window_stated: optionalNumber.describe(
		'The context length that the server reported, if it then rejected a request within that length',
	),
	pool_tokens: optionalNumber.describe('KV cache capacity, as reported by the server'),
	pool_source: optionalText,
	block_size: optionalNumber,
	slots: optionalNumber.describe('Maximum concurrent requests, as reported by the server'),
	prefix_caching: z.boolean().nullable().describe('As reported by the server, or inferred from a cache hit'),
	cached_reporting: z
		.enum(['always', 'hits_only'])
		.nullable()
		.describe('Whether usage reports cached tokens; hits_only omits the field on a miss'),
	replicas: z.array(replicaSchema).describe('The servers behind a router; pool_tokens and slots are their sums'),
	replicas_listed: optionalNumber.describe('Number of replicas that the router lists'),
	unloaded: z.boolean().describe('The server has unloaded the model since the run began'),
	metrics: z.boolean().describe('Server metrics could be read'),
	metrics_mixed: z.boolean().describe('Successive scrapes reach different workers, so the metrics are unusable'),
	proxy: optionalText,
	dropped_fields: z.array(z.string()).describe('Optional request fields that the server rejected'),
	base_ttft_s: optionalNumber.describe('TTFT of a very short prompt'),
});
export type Server = z.infer<typeof serverSchema>;

export const hardwareSchema = z.looseObject({
	gpu: optionalText.describe('Such as "8x NVIDIA H20"'),
	gpu_source: optionalText.describe('Which host the GPUs belong to and how they were read, or why there are none'),
	vram_total_mib: optionalNumber,
	driver: optionalText,
	host_ram_gib: optionalNumber,
	cpu_threads: optionalNumber,
	os: optionalText,
});
export type Hardware = z.infer<typeof hardwareSchema>;

/** Engine-specific remediation text. Stored in the journal, so that findings can be regenerated. */
export const adviceSchema = z.object({
	enableCache: z.string(),
	reportCache: z.string(),
	enableMetrics: z.string(),
	growPool: z.string(),
	/** Set where `growPool` names a host-memory cache, which does not hold running requests. */
	growDeviceCache: z.string().optional(),
	growSlots: z.string(),
	shortenStalls: z.string(),
	speedPrefill: z.string(),
	speedDecode: z.string(),
	growWindow: z.string(),
	liftRateLimit: z.string(),
	keepTogether: z.string(),
	spreadLoad: z.string(),
	forceOutput: z.string(),
	/** Empty if the engine is sent no field to force the output length. */
	stopForcing: z.string(),
	toolParser: z.string(),
	reasoningParser: z.string().optional(),
	template: z.string(),
	connectKv: z.string(),
	proveKv: z.string(),
});
export type Advice = z.infer<typeof adviceSchema>;
