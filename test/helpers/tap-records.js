import {createResultAggregator} from '../../source/results/aggregator.ts';
import {emptyRequestRecord} from '../../source/schema/empty.ts';
import {describeMiss, getMissFix} from '../../source/tap/misses/fixes.ts';
import {createRecordBuilder} from './records.js';

/** Builds and aggregates synthetic tap records. Each request lasts 1 s and is followed by a 1 s gap. */
export function createTapRecordBuilder(server = {}) {
	const [header] = createRecordBuilder({model: 'qwen', url: 'http://127.0.0.1:8000', ...server}, []).records;
	const aggregator = createResultAggregator();
	aggregator.add({...header, mode: 'tap', scenario: {name: 'tap', steps: []}});
	aggregator.add({type: 'tap_listening', url: 'http://127.0.0.1:8001'});
	let t_s = 0;
	const builder = {
		request({agent = 'pi', miss: missOverrides, excerpt, ...overrides} = {}) {
			const {prompt_tokens = 10_000, cached_tokens = 9000} = overrides;
			const miss = missOverrides
				? {sign: null, where: null, lost_tokens: 8000, lost_s: 4, estimated: false, ...missOverrides}
				: null;
			const request = {
				...emptyRequestRecord,
				...{conversation: 1, api: 'chat', miss, concurrency: 1, prompt_tokens, cached_tokens, output_tokens: 50},
				...{sent_s: t_s + 1, ttft_s: 0.25, e2e_s: 1, decode_tok_s: 60},
				hit_rate: cached_tokens === null ? null : cached_tokens / prompt_tokens,
				...overrides,
			};
			const engine = {id: 'vllm', advice: header.advice};
			const explanation = miss && {description: describeMiss(miss), cure: getMissFix(miss, agent, engine)};
			t_s += 2;
			const checks = request.outcome === 'ok' ? {prompts: null, outputs: null, usage: null, latency: null} : {};
			aggregator.add({type: 'tap_request', t_s, request, agent, model: 'qwen', explanation, checks});
			if (excerpt) aggregator.addExcerpt(excerpt);
			return builder;
		},
		snapshot: (tapRequests = []) => aggregator.getSnapshot({t_s, phase: null, requests: [], tapRequests}),
		result: () => aggregator.getResult({status: 'complete', reason: null}),
	};
	return builder;
}

const timestampExcerpt = {shared: 'The time is 10:4', before: '1 UTC. Be brief.', after: '2 UTC. Be brief.'};

/**
 * pi has no cache misses. Codex has two 20 s misses from a template rewrite; OpenCode then has a 4 s miss from a
 * timestamp.
 */
export function createThreeAgentTap() {
	const builder = createTapRecordBuilder();
	const codex = {conversation: 2, agent: 'codex', api: 'responses'};
	const opencode = {conversation: 3, agent: 'opencode'};
	const templateMiss = {cause: 'template_rewrote', sign: 'reasoning_removed', where: 'messages[4]', lost_s: 20};
	const timestampMiss = {cause: 'system_changed', sign: 'clock', where: 'system[0]'};
	for (let turn = 0; turn < 3; turn++) {
		builder.request({prompt_tokens: 10_000 + 1000 * turn});
		builder.request({...codex, ...(turn > 0 && {miss: templateMiss, cached_tokens: 2000, ttft_s: 21})});
		builder.request({
			...opencode,
			...(turn > 1 && {miss: timestampMiss, excerpt: timestampExcerpt, cached_tokens: 0, ttft_s: 5}),
		});
	}
	return builder;
}
