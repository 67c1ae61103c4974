/** Describes how the workloads of two runs differ, as the reason they were not compared. */
import type {ConfigurationChange} from './types.ts';

/** A setting without an entry is displayed by its key. */
const settingLabels = new Map([
	['as', 'clients emulated'],
	['api', 'API'],
	['first_turn_tokens', 'tokens in the first prompt'],
	['growth_tokens', 'tokens added by each turn'],
	['input_tokens', 'tokens in a prompt'],
	['prompt_tokens', 'tokens in a prompt'],
	['prompt_len', 'tokens in a prompt'],
	['output_tokens', 'tokens in a response'],
	['gen_max_tokens', 'tokens in a response'],
	['output_tokens_p50', 'tokens in a typical response'],
	['shared_tokens', 'tokens that all agents share'],
	['context_min', 'tokens in the shortest prompt'],
	['context_max', 'tokens in the longest prompt'],
	['system_words', 'words in the system prompt'],
	['tool_words', 'words in a tool result'],
	['calls_per_message', 'requests for each user message'],
	['think_s', 'seconds of pause to think'],
	['tool_s', 'seconds that a tool takes'],
	['max_pause_s', 'seconds in the longest pause'],
	['speed', 'replay speed'],
	['concurrency', 'requests at once'],
	['rate', 'requests a second'],
	['num_prompts', 'number of requests'],
	['ttft_s', 'max TTFT in seconds'],
	['stall_s', 'max stall in seconds'],
	['e2e_s', 'max latency in seconds'],
	['decode_tok_s', 'min decode tok/s'],
]);

const booleanLabels = new Map([
	['true', 'on'],
	['false', 'off'],
]);

const formatSettingValue = (value: string | null) => (value === null ? 'not set' : (booleanLabels.get(value) ?? value));

/** Formats changes as, for example, `tokens in a reply 128 → 256`. */
export const describeWorkloadChanges = (changes: ConfigurationChange[]): string =>
	changes
		.map(
			({name, before, after}) =>
				`${settingLabels.get(name) ?? name} ${formatSettingValue(before)} → ${formatSettingValue(after)}`,
		)
		.join('; ');
