/** Selects the baseline of a check, compares the check with it, and remembers a check that becomes the baseline. */
import {UserError} from '../../base/errors.ts';
import {OutputError} from '../../base/files/write.ts';
import {formatDateTime} from '../../base/format.ts';
import type {Result} from '../../results/schema.ts';
import {createClaim} from '../../schema/claims.ts';
import type {Gate} from '../../schema/gate.ts';
import type {Requirements} from '../../schema/requirements.ts';
import {createObservation} from '../../steps/gate-observation.ts';
import {defaultThresholdPercent} from '../../steps/shared/comparison/types.ts';
import {evaluateCheck} from '../gate.ts';
import {type BaselineEvidence, baselineLineName, buildBaselineEvidence} from './claims.ts';
import {findDifferences, type Sensitivity} from './differences.ts';
import {readBaseline, writeBaseline} from './store.ts';

export type BaselineOptions = {
	stateDirectory: string;
	/** `--baseline FILE`, which takes the place of the remembered baseline in the comparison. */
	file: {path: string; result: Result} | null;
	/** Whether `--baseline` is given. */
	isStrict: boolean;
	shouldAccept: boolean;
	/** In percent. */
	threshold: number | undefined;
	requirements: Requirements;
};

export type CheckEvaluation = {
	result: Result & {gate: Gate};
	/** A problem with the state directory that does not prevent what the flags ask for. */
	notice: string | null;
	/** Why the flags could not be followed. */
	error: UserError | null;
};

const fileSensitivity: Sensitivity = {threshold: defaultThresholdPercent, minTailIncrease_s: 0};

/** Every check is compared with the remembered baseline, often weeks later, so smaller changes would be routine. */
const rememberedSensitivity: Sensitivity = {threshold: 15, minTailIncrease_s: 1};

const noEvidence: BaselineEvidence = {claims: [], observations: []};

const createNote = (text: string) => createObservation('info', baselineLineName, text);

async function loadRememberedBaseline(stateDirectory: string, url: string) {
	try {
		return {baseline: await readBaseline(stateDirectory, url), readProblem: null};
	} catch (error) {
		if (!(error instanceof UserError)) throw error;
		return {baseline: null, readProblem: `The baseline is unusable. ${error.message}`};
	}
}

/** Returns the problem if `result` could not be saved. */
function tryWriteBaseline(stateDirectory: string, result: Result): string | null {
	try {
		writeBaseline(stateDirectory, result);
		return null;
	} catch (error) {
		if (!(error instanceof OutputError)) throw error;
		return `The baseline was not saved. ${error.problem} Set TURNSCOPE_STATE_DIR to a writable directory.`;
	}
}

/** `hasPassed` is the outcome of the check without a baseline. */
function compareWithBaseline(baseline: Result, result: Result, options: BaselineOptions, hasPassed: boolean) {
	const {file, isStrict} = options;
	const defaults = file ? fileSensitivity : rememberedSensitivity;
	const threshold = options.threshold ?? defaults.threshold;
	const differences = findDifferences(baseline, result, {...defaults, threshold});
	const fix = `To keep the change, ${file ? 'save a new baseline with --out' : 'run check again with --accept'}.`;
	const title = file?.path ?? formatDateTime(baseline.generated);
	const evidence = buildBaselineEvidence(differences, title, {isStrict, threshold, fix: hasPassed ? fix : null});
	return {evidence, drift: differences.drift};
}

function describeMissingBaseline(problem: string, isStrict: boolean): BaselineEvidence {
	const evidence = {observed: 0, total: 0, fix: 'Run check with --accept while the server is healthy.'};
	return {claims: [createClaim('baseline', isStrict ? 'unknown' : 'warning', problem, evidence)], observations: []};
}

/** Keeps the differences from the previous baseline as information, without their claims. */
const describeAcceptance = ({observations}: BaselineEvidence): BaselineEvidence => ({
	claims: [createClaim('baseline', 'pass', 'This check is now the baseline.', {observed: 0, total: 1})],
	observations: observations.map(({name, text}) =>
		createObservation('info', name, name === baselineLineName ? `this check replaces ${text}` : text, 'baseline'),
	),
});

/** Evaluates a check against its baseline. A check that passes is remembered if it is the first or is accepted. */
export async function evaluateWithBaseline(run: Result, options: BaselineOptions): Promise<CheckEvaluation> {
	const {stateDirectory, file, shouldAccept, requirements} = options;
	const ownResult = evaluateCheck(run, {requirements});
	// A broken server fails for its own reasons, and `--accept` overrides the remembered baseline.
	const isStrict = options.isStrict && ownResult.gate.pass && (file !== null || !shouldAccept);
	const {baseline: rememberedBaseline, readProblem} = await loadRememberedBaseline(stateDirectory, run.server.url);
	const baseline = file?.result ?? rememberedBaseline;
	const comparison = baseline && compareWithBaseline(baseline, run, {...options, isStrict}, ownResult.gate.pass);
	const missingProblem = baseline
		? null
		: (readProblem ?? (isStrict ? `${run.server.url} has no baseline yet.` : null));
	let evidence =
		comparison?.evidence ?? (missingProblem ? describeMissingBaseline(missingProblem, isStrict) : noEvidence);

	const {gate, claims} = evaluateCheck(run, {requirements, baseline: evidence});
	const shouldSave = gate.pass && (shouldAccept || (!rememberedBaseline && !readProblem));
	const writeProblem = shouldSave ? tryWriteBaseline(stateDirectory, ownResult) : null;
	if (shouldSave && !writeProblem) {
		if (shouldAccept) evidence = describeAcceptance(evidence);
		else if (!file) evidence = {claims: [], observations: [createNote('this check, as the first of this URL to pass')]};
	}

	const isUncomparable = claims.some(({id, status}) => id === 'baseline' && status === 'unknown');
	const uncomparableMessage =
		missingProblem?.concat(' Run check with --accept while the server is healthy.') ??
		(file
			? `${file.path} is not of the same workload. Give --baseline a file that check saved.`
			: "The accepted baseline is not of the same workload. Use the baseline's flags, or replace it with --accept.");
	const errorMessage = (shouldAccept && writeProblem) || (isUncomparable && uncomparableMessage);
	const rejectionNotice =
		shouldAccept && !gate.pass ? 'The check failed, so it was not accepted as the baseline.' : null;
	return {
		result: {
			...evaluateCheck(run, {requirements, baseline: evidence}),
			...(comparison?.drift && {drift: comparison.drift}),
		},
		notice: shouldAccept ? rejectionNotice : writeProblem,
		error: errorMessage ? new UserError(errorMessage) : null,
	};
}
