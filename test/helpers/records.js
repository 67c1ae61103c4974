import {vllm} from '../../source/engines/vllm.ts';
import {createResultAggregator} from '../../source/results/aggregator.ts';
import {createEmptyResult} from '../../source/results/empty.ts';
import {emptyRequestRecord, emptyServerMetrics} from '../../source/schema/empty.ts';

/** Builds a loop's journal records with synthetic timestamps, for tests that need exact values. */
export function createRecordBuilder(server = {}, steps = [{kind: 'loop'}]) {
	const {hardware, software, method, dimensions} = createEmptyResult();
	const records = [
		{
			type: 'run',
			mode: steps.length > 0 ? 'run' : 'watch',
			...{schema_version: 1, generated: '2027-01-01T00:00:00.000Z', simulated: false, label: 'test', notes: null},
			...{hardware, software, method, dimensions, scenario: {name: 'test', steps}, advice: vllm.advice},
			server: {...createEmptyResult().server, ...server},
		},
	];
	const params = {workload: {}, slo: null, context_tokens: 1000, shared_tokens: 0, last_turn: 1, overflows: []};
	if (steps.length > 0) records.push({type: 'plan', step: 0, kind: 'loop', levels: [], params});
	let t_s = 0;
	let levelName;
	let level_index = -1;
	const builder = {
		records,
		add(record) {
			records.push(record);
			return builder;
		},
		sample(sampleFields) {
			t_s += 1;
			return builder.add({
				type: 'server_sample',
				sample: {...emptyServerMetrics, asked_s: t_s - 0.01, t_s, ...sampleFields},
			});
		},
		level(agents = 1, mode = 'warm') {
			levelName = `${agents} ${mode}`;
			level_index++;
			const plan = {
				name: levelName,
				role: 'load',
				concurrency: agents,
				requests: 0,
				prompt_tokens: 0,
				uncached_tokens: 0,
				output_tokens: 0,
			};
			return builder.add({type: 'level', t_s, step: 0, kind: 'loop', plan, params: {agents, mode}});
		},
		/** Adds concurrent requests for one turn. */
		turn(turn, ...requests) {
			const sent_s = t_s + 0.1;
			t_s += 1;
			for (const [index, overrides] of requests.entries()) {
				const times = {sent_s, ttft_s: 0.1, e2e_s: 0.5, output_tokens: 10};
				const hitRateFields =
					overrides.cached_tokens === undefined
						? {}
						: {hit_rate: overrides.cached_tokens / overrides.prompt_tokens, hit_source: 'usage'};
				const request = {
					...emptyRequestRecord,
					level: levelName,
					level_index,
					agent: index + 1,
					turn,
					...times,
					...hitRateFields,
					...overrides,
				};
				builder.add({type: 'request', t_s, request});
			}
			return builder;
		},
		end: () => builder.add({type: 'level_end', t_s, how: 'done'}),
		result() {
			const aggregator = createResultAggregator();
			for (const record of records) aggregator.add(record);
			return aggregator.getResult({status: 'complete', reason: null});
		},
	};
	return builder;
}
