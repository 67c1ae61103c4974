import {isDeepStrictEqual} from 'node:util';
import {formatShellCommand} from '../base/platform.ts';
import {getExplicitLabel} from '../compare/configurations.ts';
import type {Result} from '../results/schema.ts';
import {builtInScenarios} from '../scenario/built-in.ts';

type ScenarioSteps = Result['scenario']['steps'];

/** A longer override value, such as a trace, must have come from a scenario file. */
const maxOverrideLength = 200;

/**
 * Returns the `--set` flags that transform the built-in scenario `name` into `steps`, or null if that is impossible.
 */
async function deriveOverrideFlags(name: string, steps: ScenarioSteps): Promise<string[] | null> {
	if (!builtInScenarios.has(name)) return null;
	const {loadScenario} = await import('../scenario/load.ts');
	const builtInSteps: ScenarioSteps = (await loadScenario(name, [])).steps;
	const overrides = new Set<string>();
	for (const step of steps) {
		const builtInStep = builtInSteps.find(candidateStep => candidateStep.kind === step.kind);
		if (!builtInStep || steps.filter(candidateStep => candidateStep.kind === step.kind).length > 1) return null;
		for (const [key, value] of Object.entries(step)) {
			if (isDeepStrictEqual(value, builtInStep[key]) || (key === 'trace' && step.profile)) continue;
			overrides.add(`${key}=${typeof value === 'string' ? value : JSON.stringify(value)}`);
		}
	}
	if ([...overrides].some(override => override.length > maxOverrideLength)) return null;
	return [...overrides].flatMap(override => ['--set', override]);
}

async function buildSubcommandArguments({mode, gate, scenario}: Result): Promise<string[]> {
	if (mode !== 'run') return [mode];
	const overrides = await deriveOverrideFlags(scenario.name, scenario.steps);
	if (!overrides) return ['run', `${scenario.name}.yaml`];
	return [...(gate ? ['check'] : ['run', scenario.name]), ...overrides];
}

/** Adds an equivalent command line to a version 0.1.0 result, which did not record `method.command`. */
export async function addReconstructedCommand(result: Result): Promise<Result> {
	const {method, server, dimensions} = result;
	// Results from other tools have no turnscope version.
	if (method.command || !result.software.turnscope) return result;
	const label = getExplicitLabel(result);
	const args = [
		...(await buildSubcommandArguments(result)),
		...['--url', server.url, '--model', server.model],
		...(method.seed && method.seed !== 1 ? ['--seed', String(method.seed)] : []),
		...(method.extra_body && method.extra_body !== '{}' ? ['--extra-body', String(method.extra_body)] : []),
		...(label ? ['--label', label] : []),
		...Object.entries(dimensions).flatMap(([key, value]) => ['--dim', `${key}=${value}`]),
	];
	return {...result, method: {...method, command: formatShellCommand(['turnscope', ...args]), command_rebuilt: true}};
}
