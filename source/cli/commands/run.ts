import type {Job, ScenarioJob} from '../../modes/options.ts';
import {hasBlockingClaims} from '../../results/verdict.ts';
import type {RunHooks} from '../../run/start-run.ts';
import {parseRunRequirements} from '../../schema/requirements.ts';
import {exitStatus} from '../exit-status.ts';
import {type Flags, parseKeyValueFlag, parseNumberFlag} from '../flags.ts';
import type {Host} from '../host.ts';
import {printOutcome} from '../outcome.ts';
import {createScenarioJob} from '../run-options.ts';
import {superviseJob} from '../supervise.ts';

type ResultHooks = Pick<RunHooks, 'finalizeResult'>;

export async function runAndReport(job: Job, flags: Flags, host: Host, hooks: ResultHooks = {}): Promise<number> {
	const {saved, status} = await superviseJob(job, flags, host, hooks);
	if (saved) await printOutcome(saved, flags, host);
	return status ?? (saved && hasBlockingClaims(saved.result) ? exitStatus.failed : exitStatus.done);
}

async function createRequirementHooks(job: ScenarioJob, flags: Flags): Promise<ResultHooks> {
	if (!flags.require) return {};
	const requirements = parseRunRequirements(parseKeyValueFlag(flags, 'require'));
	const {applyRunRequirements, validateRunRequirements} = await import('../../check/run-requirements.ts');
	await validateRunRequirements(job, requirements);
	return {finalizeResult: result => applyRunRequirements(result, requirements)};
}

const maxRepeats = 1000;

export default async function runScenarioCommand(
	[scenario = 'agents']: string[],
	flags: Flags,
	host: Host,
): Promise<number> {
	const job = createScenarioJob(scenario, flags);
	const repeatCount = parseNumberFlag(flags, 'repeat', {min: 1, max: maxRepeats, isInteger: true}) ?? 1;
	const hooks = await createRequirementHooks(job, flags);
	if (repeatCount === 1) return runAndReport(job, flags, host, hooks);
	return (await import('../repeats.ts')).runRepeats(job, repeatCount, flags, host, hooks);
}
