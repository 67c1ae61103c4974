import {getErrorMessage} from '../../base/errors.ts';
import {sanitizeTerminalText, stripTrailingPeriod} from '../../base/text.ts';
import {type BaselineOptions, type CheckEvaluation, evaluateWithBaseline} from '../../check/baseline/evaluate.ts';
import {createFailedGate} from '../../check/gate.ts';
import {validateHitRateLimit} from '../../check/hit-rate-limit.ts';
import {writeJunit} from '../../check/junit-file.ts';
import {formatCheckReport} from '../../check/report.ts';
import type {Result} from '../../results/schema.ts';
import {readResult} from '../../results/store/read.ts';
import {parseRequirements} from '../../schema/requirements.ts';
import {exitStatus} from '../exit-status.ts';
import {acceptedBaselineKeyword, type Flags, parseKeyValueFlag, parseThresholdFlag} from '../flags.ts';
import type {Host} from '../host.ts';
import {printOutcome} from '../outcome.ts';
import {createScenarioJob} from '../run-options.ts';
import {superviseJob} from '../supervise.ts';
import {getStateDirectory} from '../user-directories.ts';

/** Runs the check and saves its result, including the gate. */
async function runCheck(flags: Flags, host: Host) {
	const requirements = parseRequirements(parseKeyValueFlag(flags, 'require'));
	const job = createScenarioJob('quick', flags);
	await validateHitRateLimit(job, requirements.hit_rate);
	const path = flags.baseline === acceptedBaselineKeyword ? undefined : flags.baseline;
	const options: BaselineOptions = {
		stateDirectory: getStateDirectory(host),
		threshold: parseThresholdFlag(flags),
		file: path === undefined ? null : {path, result: await readResult(path)},
		isStrict: flags.baseline !== undefined,
		shouldAccept: Boolean(flags.accept),
		requirements,
	};
	let evaluation: CheckEvaluation | undefined;
	async function finalizeResult(result: Result): Promise<Result> {
		evaluation = await evaluateWithBaseline(result, options);
		return evaluation.result;
	}

	if (flags.wait && !flags.json)
		host.stderr.write(`Waiting up to ${sanitizeTerminalText(flags.wait)} s for the server.\n`);
	const outcome = await superviseJob(job, flags, host, {progress: false, finalizeResult});
	const gate = evaluation?.result.gate ?? createFailedGate('the check was stopped before the server responded');
	return {...outcome, gate, notice: evaluation?.notice, error: evaluation?.error};
}

export default async function runCheckCommand(_: string[], flags: Flags, host: Host): Promise<number> {
	// Validates the JUnit path, and overwrites an earlier passing report in case this check is killed.
	writeJunit(flags, createFailedGate('the check did not finish'));
	const {saved, status, gate, notice, error} = await runCheck(flags, host).catch(error => {
		writeJunit(flags, createFailedGate(`the check could not run: ${stripTrailingPeriod(getErrorMessage(error))}`));
		throw error;
	});

	if (saved) {
		await printOutcome(saved, flags, host, {
			formatReport: options => formatCheckReport({result: saved.result, gate}, options),
			notice,
		});
	}
	if (flags.json || !saved) host.stderr.write(`${sanitizeTerminalText(gate.verdict)}\n`);
	writeJunit(flags, gate, saved?.result);
	if (error && status === null) throw error;
	return status ?? (gate.pass ? exitStatus.done : exitStatus.failed);
}
