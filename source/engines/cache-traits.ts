import {isOlderRelease, ollamaReleases, parseBuildNumber} from './version.ts';

/** Engine properties needed to diagnose a cache miss or estimate the KV cache capacity. */
export type CacheTraits = {
	/** The engine parses the arguments of earlier tool calls, so their whitespace never reaches the prompt. */
	parsesArguments?: boolean;
	/** An API on which some releases of the engine always report zero cached tokens. */
	constantZeroOn?: 'responses';
	/** The flag that passes arguments to the chat template. */
	templateArgumentsFlag?: string;
	/** The flag that overrides the chat template. */
	templateFlag?: string;
	/** The reasoning field on Chat Completions, if it is not `reasoning_content`. */
	reasoningField?: 'reasoning';
	/**
	 * The cache is limited by prompt count, not length, so its capacity in tokens cannot be inferred from what stays
	 * cached.
	 */
	countsPrompts?: boolean;
	/** Each slot caches one prompt, so a prompt of any size can evict another. */
	cachesPerSlot?: boolean;
	/** The engine keeps only a few checkpoints per prompt for a sliding-window or hybrid model. */
	hasCheckpoints?: boolean;
	/**
	 * Distances in tokens from the end of each prompt at which the engine saves a checkpoint, for models that need
	 * checkpoints.
	 */
	checkpointOffsets?: number[];
	/** Remediation advice, as complete sentences. */
	checkpointDiagnosisAdvice?: string;
	checkpointTuningAdvice?: string;
	keepLoadedAdvice?: string;
	/** Set if the engine assigns a request to the slot with the most similar prompt, even if another slot is free. */
	slotSelectionAdvice?: string;
};

const templateArgumentsFlag = '--default-chat-template-kwargs';
const templateFlag = '--chat-template';
const vllmTraits: CacheTraits = {
	parsesArguments: true,
	templateArgumentsFlag,
	templateFlag,
	reasoningField: 'reasoning',
};
const sglangTraits: CacheTraits = {parsesArguments: true, templateArgumentsFlag, templateFlag};

/** 4 tokens before the end, and one --ubatch-size before that. A sliding window resumes a token earlier. */
const llamaCheckpointOffsets = [0, 512, 1024, 2048, 4096].flatMap(batchSize => [batchSize + 4, batchSize + 5]);

const formatLlamaCheckpointAdvice = (hybridAdvice: string) =>
	`For a sliding-window model, start llama-server with --swa-full. For a hybrid one, ${hybridAdvice}, and for long sessions raise --ctx-checkpoints.`;

const traitsByEngine = new Map<string, CacheTraits>([
	[
		'vllm',
		{
			...vllmTraits,
			hasCheckpoints: true,
			checkpointDiagnosisAdvice:
				'Look in the log of vLLM at the times of these turns for a restart or a full cache. A sliding-window or hybrid model may also have found no checkpoint to resume at.',
			checkpointTuningAdvice:
				'Where vLLM has --prefix-cache-retention-interval, set it to 256 for a sliding-window model, or to None for a hybrid one.',
		},
	],
	['simulator', vllmTraits],
	['sglang', sglangTraits],
	['sglang-router', sglangTraits],
	[
		'llama.cpp',
		{
			parsesArguments: true,
			templateArgumentsFlag: '--chat-template-kwargs',
			templateFlag: '--chat-template-file',
			cachesPerSlot: true,
			slotSelectionAdvice: 'Start llama-server with --slot-prompt-similarity 0.',
			hasCheckpoints: true,
			checkpointOffsets: llamaCheckpointOffsets,
			checkpointDiagnosisAdvice:
				'Look in the log of llama-server at the times of these turns for a restart, a full cache or "forcing full prompt re-processing". That line means that the model found no checkpoint to resume at.',
			checkpointTuningAdvice: formatLlamaCheckpointAdvice('lower --checkpoint-min-step, such as to 512'),
		},
	],
	[
		'mlx-lm',
		{
			parsesArguments: true,
			templateArgumentsFlag: '--chat-template-args',
			templateFlag,
			reasoningField: 'reasoning',
			countsPrompts: true,
		},
	],
	['lm-studio', {keepLoadedAdvice: 'Load the model by hand in LM Studio, which then keeps it, or raise its Idle TTL.'}],
	[
		'ollama',
		{
			parsesArguments: true,
			constantZeroOn: 'responses',
			cachesPerSlot: true,
			reasoningField: 'reasoning',
			keepLoadedAdvice: 'Raise OLLAMA_KEEP_ALIVE.',
		},
	],
]);

/** The llama.cpp build that replaced --checkpoint-every-n-tokens with --checkpoint-min-step. */
const checkpointMinStepBuild = 9310;

/** A build from a source archive or a shallow clone, such as conda-forge's, reports a build number near 0. */
const minValidBuildNumber = 1000;

function getLlamaBuildTraits(buildNumber: number): CacheTraits {
	if (!(buildNumber < checkpointMinStepBuild)) return {};
	const oldFlags = '--checkpoint-every-n-tokens and --batch-size';
	const flags =
		buildNumber < minValidBuildNumber
			? `--checkpoint-min-step (before build ${checkpointMinStepBuild}, ${oldFlags})`
			: oldFlags;
	return {checkpointTuningAdvice: formatLlamaCheckpointAdvice(`lower ${flags}, such as to 512`)};
}

function getVersionTraits(engineId: string, version: string | null | undefined): CacheTraits {
	if (engineId === 'llama.cpp') return getLlamaBuildTraits(parseBuildNumber(version));
	if (engineId !== 'ollama' || isOlderRelease(version, ollamaReleases.llamaServerRunner)) return {};
	return {
		hasCheckpoints: true,
		checkpointOffsets: llamaCheckpointOffsets,
		checkpointTuningAdvice:
			"For a sliding-window model, set LLAMA_ARG_SWA_FULL=1 in Ollama's environment. For a hybrid one, set LLAMA_ARG_CHECKPOINT_MIN_SPACING_NT=512, and for long sessions raise LLAMA_ARG_CTX_CHECKPOINTS.",
	};
}

/** Without a `version`, the traits are those of the current release. */
export const getCacheTraits = (engineId: string, version?: string | null): CacheTraits => ({
	...traitsByEngine.get(engineId),
	...getVersionTraits(engineId, version),
});

/** Returns advice for a chat template that drops earlier reasoning at each new user message. */
export function getKeepReasoningAdvice(engineId: string): string {
	const flag = getCacheTraits(engineId).templateArgumentsFlag;
	if (!flag) return 'Use a chat template that keeps earlier reasoning.';
	return `Start the server with ${flag} '{"preserve_thinking":true}' for Qwen3.6 and later, or '{"clear_thinking":false}' for GLM. A template with no such switch has to be edited.`;
}
