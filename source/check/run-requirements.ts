/** Applies `--require` to a scenario run. */
import {UserError} from '../base/errors.ts';
import type {ScenarioJob} from '../modes/options.ts';
import type {Result} from '../results/schema.ts';
import {computeResultVerdict} from '../results/verdict.ts';
import {loadScenario} from '../scenario/load.ts';
import type {RunRequirements} from '../schema/requirements.ts';
import {formatVerdictText} from '../schema/verdict.ts';
import {buildDeveloperRequirementClaims} from '../steps/team/claims.ts';
import {buildRequirementClaims} from './claims/thresholds.ts';
import {validateHitRateLimit} from './hit-rate-limit.ts';

/** Rejects, before any load, a requirement that the scenario cannot meet or measure. */
export async function validateRunRequirements(job: ScenarioJob, requirements: RunRequirements): Promise<void> {
	const {steps} = await loadScenario(job.source, job.overrides);
	for (const key of Object.keys(requirements)) {
		if (key === 'window' || key === 'pool_tokens') continue;
		const requiredKind = key === 'developers' ? 'team' : 'loop';
		if (!steps.some(({kind}) => kind === requiredKind))
			throw new UserError(`--require ${key} needs a ${requiredKind} step, and this scenario has none.`);
	}
	await validateHitRateLimit(job, requirements.hit_rate);
}

/** Returns `result` with a claim for each requirement, and the verdict that follows. */
export function applyRunRequirements(result: Result, {developers, ...requirements}: RunRequirements): Result {
	const claims = [
		...result.claims,
		...(developers ? buildDeveloperRequirementClaims(result, developers) : []),
		...buildRequirementClaims(result, requirements),
	];
	return {...result, claims, verdict: formatVerdictText(computeResultVerdict({...result, claims}))};
}
