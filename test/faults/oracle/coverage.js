// Requires each kind of harm to be reported by a claim that is about it, even if another claim already lowers the verdict.
import {getHarm, isFailed} from './harm.js';

const requestCommands = ['check', 'run', 'team', 'tap'];
const comparisonCommands = ['compare', 'history'];

const hasHarm =
	(...kinds) =>
	harmed =>
		harmed.some(entry => kinds.includes(getHarm(entry)));
const hasFailure = harmed => harmed.some(isFailed);

/** Whether the fault harmed requests with `kind`, and applied to every request that it can apply to. */
const hasUniformHarm =
	kind =>
	(harmed, _, {scope, time}) =>
		scope === 'all' && time === 'always' && hasHarm(kind)(harmed);
const isUniformlySlow = hasUniformHarm('slowed');

/** `isApplicable` takes the detectably harmed requests, the log's facts and the combination. One of `ids` must not pass. */
const rules = [
	{commands: requestCommands, ids: ['requests'], isApplicable: hasFailure},
	{commands: ['run'], ids: ['finished'], isApplicable: (_, facts) => facts.isStoppedEarly},
	{commands: ['run'], ids: ['performance'], isApplicable: hasUniformHarm('rejected')},
	{commands: requestCommands, ids: ['prompts', 'usage', 'client'], isApplicable: hasHarm('prompt_truncated')},
	{commands: ['check'], ids: ['client'], isApplicable: hasUniformHarm('part_dropped')},
	{commands: requestCommands, ids: ['outputs'], isApplicable: hasHarm('output_truncated')},
	{commands: requestCommands, ids: ['text', 'integrity'], isApplicable: hasHarm('text_corrupted')},
	{commands: requestCommands, ids: ['usage', 'prompts'], isApplicable: hasHarm('usage_misreported')},
	{commands: requestCommands, ids: ['tool_calls', 'client'], isApplicable: hasHarm('call_corrupted')},
	{commands: requestCommands, ids: ['server', 'baseline'], isApplicable: hasHarm('model_substituted')},
	{commands: ['team'], ids: ['capacity'], isApplicable: hasUniformHarm('output_truncated')},
	{commands: ['team'], ids: ['slo'], isApplicable: isUniformlySlow},
	{commands: comparisonCommands, ids: ['speed'], isApplicable: isUniformlySlow},
	{commands: comparisonCommands, ids: ['outcome'], isApplicable: hasUniformHarm('text_corrupted')},
	{commands: ['run'], step: 'needle', ids: ['recall'], isApplicable: hasUniformHarm('prompt_truncated')},
	{commands: ['run'], step: 'integrity', ids: ['integrity'], isApplicable: hasUniformHarm('prompt_truncated')},
	{commands: ['compare'], step: 'integrity', ids: ['distribution'], isApplicable: hasUniformHarm('model_substituted')},
];

/** Returns a message for each applicable rule whose claims all pass or are missing. */
export const findUnreportedHarms = (claims, harmed, facts, combination) =>
	rules
		.filter(({commands, step}) => commands.includes(combination.command) && (!step || step === combination.step))
		.filter(({isApplicable}) => isApplicable(harmed, facts, combination))
		.filter(({ids}) => !claims.some(({id, status}) => ids.includes(id) && status !== 'pass'))
		.map(({ids}) => `not reported by ${ids.join(' or ')}`);
