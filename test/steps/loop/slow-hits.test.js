import {expect, test} from 'vitest';
import {openai} from '../../../source/engines/openai.ts';
import {evaluateRules} from '../../../source/schema/rule.ts';
import {cacheRules} from '../../../source/steps/loop/findings/cache.ts';
import {buildLoopRun} from '../../ui/runs.js';

/** Returns the finding codes of 4 agents whose warm TTFT is a multiple of the cold TTFT of the same turn. */
function listFindingCodes({firstTurnRatio, laterTurnRatio}) {
	const levels = ['warm', 'cold'].map(mode => ({agents: 4, turns: 8, mode}));
	const result = buildLoopRun([levels], {server: {base_ttft_s: 0.01}}).result();
	const [warm, cold] = result.loops[0].levels;
	Object.assign(warm, {prefix_cache_hit_rate: 0.8, decode_tok_s_per_stream: cold.decode_tok_s_per_stream});
	for (const [index, turn] of warm.per_turn.entries())
		turn.ttft_p50_s = cold.per_turn[index].ttft_p50_s * (index === 0 ? firstTurnRatio : laterTurnRatio);
	return evaluateRules(cacheRules, {result, advice: openai.advice}).map(({code}) => code);
}

test('hits from an offload tier that is slower than prefill give cache_no_gain', () => {
	expect(listFindingCodes({firstTurnRatio: 1, laterTurnRatio: 2})).toContain('cache_no_gain');
});

test.each([
	['hits that save time', {firstTurnRatio: 1, laterTurnRatio: 0.3}],
	['a queue that dominates TTFT', {firstTurnRatio: 1, laterTurnRatio: 1}],
	['a server that is slower on uncached turns too', {firstTurnRatio: 2, laterTurnRatio: 2}],
])('cache_no_gain is not reported for %s', (_, ratios) => {
	expect(listFindingCodes(ratios)).not.toContain('cache_no_gain');
});
