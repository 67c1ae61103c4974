import type {DetectedEngine, Engine, ModelListing} from './engine.ts';
import {llamaCpp} from './llama-cpp.ts';
import {llamaSwap} from './llama-swap.ts';
import {lmStudio} from './lm-studio.ts';
import {chooseMlxModel, isMlxList, type ModelList, mlxLm} from './mlx-lm.ts';
import {ollama} from './ollama.ts';
import {openai} from './openai.ts';
import {liteLlm, sglangRouter, vllmRouter} from './routers.ts';
import {sglRouter} from './sgl-router.ts';
import {sglang} from './sglang.ts';
import {simulator} from './simulator.ts';
import {tensorrtLlm} from './tensorrt-llm.ts';
import {vllm} from './vllm.ts';

/** Engines in detection order. Those whose detection needs an extra request come late. */
export const engines: Engine[] = [vllm, sglang, llamaCpp, tensorrtLlm, simulator, mlxLm, ollama, lmStudio, openai];

/** Proxies and routers can resemble their upstream engine, so they are checked first. */
const proxyEngines: Engine[] = [llamaSwap, vllmRouter, sglangRouter, sglRouter, liteLlm];

/**
 * Returns the model to request on an engine where the default model selection has harmful side effects; null on other
 * engines.
 */
export const chooseEngineSpecificModel = (
	list: ModelList,
	requestedModel: string | undefined,
	acceptsAnyModel: boolean,
) => (isMlxList(list) ? chooseMlxModel(list, requestedModel, acceptsAnyModel) : null);

/** Returns the first engine that matches the server. */
export async function detectEngine(listing: ModelListing): Promise<Engine> {
	for (const engine of [...proxyEngines, ...engines]) if (await engine.matchesServer(listing)) return engine;
	return openai;
}

/** Adapts `engine` to this server's configuration. */
export async function specializeEngine(engine: Engine, listing: ModelListing): Promise<DetectedEngine> {
	const detectUpstream = async (upstreamListing: ModelListing) =>
		specializeEngine(await detectEngine(upstreamListing), upstreamListing);
	return (await engine.specializeForServer?.(listing, detectUpstream)) ?? {engine, listing};
}
