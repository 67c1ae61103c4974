import {hasBlockingClaims} from '../../results/verdict.ts';
import {parseRequirements} from '../../schema/requirements.ts';
import {exitStatus} from '../exit-status.ts';
import {type Flags, parseKeyValueFlag, parseNumberFlag} from '../flags.ts';
import type {Host} from '../host.ts';
import {printOutcome} from '../outcome.ts';
import {superviseJob} from '../supervise.ts';

const maxWatchDuration_s = 365 * 86_400;

export default async function runWatchCommand(_: string[], flags: Flags, host: Host): Promise<number> {
	const duration_s = parseNumberFlag(flags, 'duration', {min: 0.1, max: maxWatchDuration_s});
	const requirements = parseRequirements(parseKeyValueFlag(flags, 'require'));
	const {saved, status} = await superviseJob({type: 'watch', duration_s, requirements}, flags, host);
	if (saved) await printOutcome(saved, flags, host);
	const hasFailed = saved ? hasBlockingClaims(saved.result) : Object.keys(requirements).length > 0;
	return status ?? (hasFailed ? exitStatus.failed : exitStatus.done);
}
