import {UserError} from '../base/errors.ts';
import {computeSum} from '../base/statistics.ts';
import type {ScenarioJob} from '../modes/options.ts';
import {loadScenario} from '../scenario/load.ts';
import {buildLoopScript} from '../steps/loop/script.ts';
import type {LoopStep} from '../steps/loop/settings.ts';

/** An upper bound of a loop's hit rate: each turn hits its parent's prompt and response, or the shared prefix. */
function computeMaxHitRate(step: LoopStep): number {
	const {turns} = buildLoopScript(step);
	const cachedTokens = turns.map(({parent, prefix}) =>
		parent === null ? step.shared_tokens : prefix + (turns[parent]?.output ?? 0),
	);
	return (computeSum(cachedTokens) ?? 0) / (computeSum(turns.map(({context}) => context)) ?? 1);
}

/** Rejects a `--require hit_rate` that no cache can meet. With `as`, the prompt sizes are unknown until the run. */
export async function validateHitRateLimit({source, overrides}: ScenarioJob, limit: number | undefined): Promise<void> {
	if (!limit) return;
	const {steps} = await loadScenario(source, overrides);
	const loops = steps.filter(step => step.kind === 'loop') as LoopStep[];
	const maxHitRate = Math.min(...loops.filter(step => !step.as).map(computeMaxHitRate));
	if (limit <= maxHitRate) return;
	throw new UserError(
		`--require hit_rate cannot be met: a perfect cache gets ${Math.floor(maxHitRate * 100)}% on these turns. Lower the limit, or add turns with --turns.`,
	);
}
