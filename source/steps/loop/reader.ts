import * as z from 'zod';
import {isObject} from '../../base/json.ts';
import {computeMedian, computeSum} from '../../base/statistics.ts';
import {levelSchema} from '../../schema/level.ts';
import {applyDefaultsAndValidate, parseObjectArray, type UnvalidatedObject} from '../../schema/validate.ts';
import {type Loop, type LoopLevel, loopLevelSchema, loopSchema} from './schema.ts';

function readLevel(rawLevel: UnvalidatedObject, index: number, path: string): LoopLevel {
	const defaults = {
		index,
		name: `${rawLevel.agents} ${rawLevel.mode}`,
		turns_failed: 0,
		turns_over_window: 0,
		prefix_cache_hit_source: typeof rawLevel.prefix_cache_hit_rate === 'number' ? 'metrics' : null,
	};
	const level = applyDefaultsAndValidate(loopLevelSchema, {...defaults, ...rawLevel}, path);
	if (rawLevel.turns_failed === undefined)
		level.turns_failed = Math.max(0, level.turns_requested - level.turns_ok - level.turns_over_window);
	level.decode_tok_s_per_stream ??= computeMedian(level.per_turn.map(turn => turn.decode_tok_s_per_stream));
	return level;
}

const summarizeLevels = (loop: Loop) =>
	loop.levels.map(level => ({
		step: loop.step,
		index: level.index,
		kind: 'loop',
		role: 'load',
		name: level.name,
		status: level.status,
		concurrency: level.agents,
		wall_s: level.wall_s,
		requests_planned: computeSum([level.turns_ok, level.turns_failed]),
		requests_ok: level.turns_ok,
		requests_failed: level.turns_failed,
		requests_over_window: level.turns_over_window,
		requests_truncated: 0,
		requests_buffered: 0,
		requests_short: 0,
		ttft_p50_s: level.agents === 1 ? computeMedian(level.per_turn.map(turn => turn.ttft_p50_s)) : null,
		ttft_p95_s: level.ttft_p95_s,
		decode_p50_tok_s: level.decode_tok_s_per_stream,
		prompt_tokens: level.prompt_tokens_total,
		hit_rate: level.prefix_cache_hit_rate,
		hit_source: level.prefix_cache_hit_source,
	}));

/** Returns the value shared by all `values`, or undefined if they differ. */
const getCommonValue = <Value>(values: Value[]): Value | undefined =>
	new Set(values).size === 1 ? values[0] : undefined;

/**
 * Converts a file that contains only `toolcalls` and `loops`, often for several configurations. Each entry becomes a
 * step.
 */
export function convertAgentsFile(file: UnvalidatedObject): UnvalidatedObject {
	const toolcalls = parseObjectArray(file.toolcalls, 'toolcalls').map(
		(entry, step): UnvalidatedObject => ({step, ...entry}),
	);
	const loops = parseObjectArray(file.loops, 'loops').map((entry, index) => {
		const path = `loops[${index}].levels`;
		const levels = parseObjectArray(entry.levels, path).map((level, levelIndex) =>
			readLevel(level, levelIndex, `${path}[${levelIndex}]`),
		);
		return applyDefaultsAndValidate(loopSchema, {step: toolcalls.length + index, ...entry, levels}, `loops[${index}]`);
	});
	const entries = [...toolcalls, ...loops];
	const version = isObject(file.software) ? file.software.vllm : undefined;
	return {
		scenario: {
			name: 'agents',
			steps: [...toolcalls.map(() => ({kind: 'toolcalls'})), ...loops.map(() => ({kind: 'loop'}))],
		},
		server: {
			...(version ? {engine: 'vllm', engine_name: 'vLLM', version} : {}),
			model: getCommonValue(entries.map(entry => entry.model ?? '')),
			window: getCommonValue(loops.map(loop => loop.max_model_len)),
		},
		label: getCommonValue(entries.map(entry => entry.label ?? '')),
		levels: applyDefaultsAndValidate(z.array(levelSchema), loops.flatMap(summarizeLevels), 'levels'),
		...file,
		toolcalls,
		loops,
	};
}
