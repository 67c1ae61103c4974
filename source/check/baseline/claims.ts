/** Turns the differences from a baseline into claims, and one observation per aspect. */
import {formatPlural} from '../../base/format.ts';
import {formatList, formatTruncatedList} from '../../base/format-list.ts';
import {formatMetricName, formatValueChange} from '../../compare/report/messages.ts';
import {type Claim, createClaim} from '../../schema/claims.ts';
import {createObservation, type GateObservation} from '../../steps/gate-observation.ts';
import {createDistributionClaim, formatDriftEvidence} from '../../steps/integrity/drift-claim.ts';
import {type ComparisonRow, hasChanged} from '../../steps/shared/comparison/types.ts';
import type {BaselineDifferences} from './differences.ts';
import {classifySpeed, type SpeedOutcome} from './speed.ts';

export type BaselineEvidence = {claims: Claim[]; observations: GateObservation[]};

export type BaselinePolicy = {
	/** Whether a regression fails the check. Otherwise it is a warning. */
	isStrict: boolean;
	/** In percent. */
	threshold: number;
	/** Says how to replace the baseline. */
	fix: string | null;
};

/** The name of the first gate line about the baseline, and the prefix of the others. */
export const baselineLineName = 'baseline';

/** `regression` is the sentence of the aspect's claim, if the aspect is worse or has changed. */
type Aspect = {name: string; text: string; regression?: string | false; isUnknown?: boolean};

const isWorse = (row: ComparisonRow) => row.verdict === 'worse';

const isInconclusive = (row: ComparisonRow) => row.verdict === 'inconclusive';

const formatOutcomeName = (row: ComparisonRow) => `${row.stated ? '' : `${row.scope} `}${formatMetricName(row)}`;

const formatOutcomeChange = (row: ComparisonRow) => `${formatOutcomeName(row)}: ${formatValueChange(row)}`;

function describeSpeed({status, factorText, evidence}: SpeedOutcome): Aspect {
	const textsByStatus = {
		slower: `${factorText}: ${evidence}`,
		faster: `${factorText}: ${evidence}`,
		same: `the same: ${evidence}`,
		inconclusive: 'inconclusive',
		unmeasured: 'not compared',
	};
	return {
		name: 'speed',
		text: textsByStatus[status],
		regression: status === 'slower' && `The server is ${factorText} than the baseline.`,
		isUnknown: status === 'inconclusive' || status === 'unmeasured',
	};
}

const describeModel = ({modelChanges}: BaselineDifferences): Aspect => ({
	name: 'model',
	text: modelChanges.join('; ') || 'the same name',
	regression: modelChanges.length > 0 && 'The model changed since the baseline.',
});

function describeClients({clientRows}: BaselineDifferences): Aspect {
	const listNames = (rows: ComparisonRow[]) => formatList([...new Set(rows.map(row => row.scope))]);
	const regressions = clientRows.filter(isWorse);
	const rowsByChange = Map.groupBy(
		clientRows.filter(row => row.verdict !== 'same'),
		row => row.note ?? `${formatMetricName(row)} ${formatValueChange(row)}`,
	);
	const text = [...rowsByChange].map(([change, rows]) => `${listNames(rows)}: ${change}`).join('. ');
	return {
		name: 'clients',
		text: text || (clientRows.length > 0 ? 'the same' : 'not compared'),
		regression: regressions.length > 0 && `It is worse than the baseline for ${listNames(regressions)}.`,
		isUnknown: clientRows.length === 0 || clientRows.some(isInconclusive),
	};
}

function describeServer({outcomeRows, serverChanges}: BaselineDifferences): Aspect[] {
	const regressions = outcomeRows.filter(isWorse);
	const otherRows = outcomeRows.filter(row => row.verdict === 'better');
	const texts = [...[...regressions, ...otherRows].map(formatOutcomeChange), ...serverChanges];
	if (texts.length === 0) return [];
	const names = formatTruncatedList(regressions.map(formatOutcomeName));
	const regression = regressions.length > 0 && `It is worse than the baseline in ${names}.`;
	return [{name: 'server', text: formatTruncatedList(texts, 4, '; '), regression}];
}

/** Returns why the comparison cannot exclude a regression, if it cannot. */
function findUncertainty(differences: BaselineDifferences, speed: SpeedOutcome): string | null {
	const cause = differences.workloadChanges.length > 0 ? ', which has another workload' : '';
	if (speed.status === 'unmeasured') return `No speed could be compared with the baseline${cause}.`;
	const unreportedRows = differences.outcomeRows.filter(
		row => isInconclusive(row) && row.before !== null && row.after === null,
	);
	const undeterminedClients = differences.clientRows.filter(isInconclusive).map(row => row.scope);
	const gaps = [
		...new Set([...differences.unmatchedScopes, ...undeterminedClients, ...unreportedRows.map(formatOutcomeName)]),
	];
	if (gaps.length > 0) return `Not compared with the baseline: ${formatTruncatedList(gaps)}.`;
	return speed.status === 'inconclusive'
		? `Noise could hide a change of speed against the baseline: ${speed.evidence}.`
		: null;
}

/** Builds the claim for a comparison that found no regression other than a drift. */
function buildNoRegressionClaim(differences: BaselineDifferences, speed: SpeedOutcome, policy: BaselinePolicy): Claim {
	const {speedRows, outcomeRows, clientRows, drift, workloadChanges} = differences;
	const evidence = {observed: 0, total: speedRows.length + outcomeRows.length + clientRows.length};
	const uncertainty = findUncertainty(differences, speed);
	if (uncertainty) {
		const fix = workloadChanges.length > 0 ? "Use the baseline's flags, or replace it with --accept." : null;
		// An unknown `baseline` claim fails a check.
		if (!policy.isStrict) return createClaim('speed', 'unknown', uncertainty, {...evidence, fix});
		return createClaim('baseline', speed.status === 'unmeasured' ? 'unknown' : 'warning', uncertainty, evidence);
	}
	if (speed.status === 'faster')
		return createClaim('baseline', 'pass', `The server is ${speed.factorText} than the baseline.`, evidence);
	const isIdentical = drift?.status === 'same' && ![...outcomeRows, ...clientRows].some(hasChanged);
	const detail = isIdentical
		? 'The server is the same as the baseline.'
		: `The speed is the same as the baseline, and none of ${formatPlural(evidence.total, 'metric')} is worse.`;
	return createClaim('baseline', 'pass', detail, evidence);
}

/** Under a strict policy, a changed distribution fails, and one that was measured but is inconclusive is a warning. */
function describeDrift({drift}: BaselineDifferences, {isStrict, fix}: BaselinePolicy): BaselineEvidence {
	if (!drift) return {claims: [], observations: []};
	const claim = createDistributionClaim(drift);
	if (drift.status === 'changed') claim.fix = [claim.fix, fix].filter(Boolean).join(' ');
	if (isStrict && drift.status === 'changed') claim.status = 'fail';
	if (isStrict && drift.status === 'unknown' && drift.kl !== null) claim.status = 'warning';
	const text = `${drift.status === 'same' ? 'the same' : drift.status}: ${formatDriftEvidence(drift)}`;
	const status = claim.status === 'unknown' ? 'info' : claim.status;
	return {
		claims: [
			drift.status === 'changed' ? {...claim, detail: 'The output distribution changed since the baseline.'} : claim,
		],
		observations: [createObservation(status, `${baselineLineName} distribution`, text, 'distribution')],
	};
}

/** A slowdown leads the claims. `title` identifies the baseline. */
export function buildBaselineEvidence(
	differences: BaselineDifferences,
	title: string,
	policy: BaselinePolicy,
): BaselineEvidence {
	const speed = classifySpeed(differences.speedRows, policy.threshold);
	const drift = describeDrift(differences, policy);
	const [modelAspect, speedAspect] = [describeModel(differences), describeSpeed(speed)];
	const otherAspects = [describeClients(differences), ...describeServer(differences)];
	const regressionClaims = [speedAspect, modelAspect, ...otherAspects].flatMap(({name, regression}) => {
		const evidence = {subject: name, observed: 1, total: 1, fix: drift.claims[0]?.observed ? null : policy.fix};
		return regression ? createClaim('baseline', policy.isStrict ? 'fail' : 'warning', regression, evidence) : [];
	});
	const claims = regressionClaims.length > 0 ? regressionClaims : [buildNoRegressionClaim(differences, speed, policy)];

	const createAspectObservation = ({name, text, regression, isUnknown}: Aspect) =>
		regression
			? createObservation('fail', `${baselineLineName} ${name}`, text, 'baseline', name)
			: createObservation(isUnknown || name === 'server' ? 'info' : 'pass', `${baselineLineName} ${name}`, text);
	const workloadText = formatTruncatedList(differences.workloadChanges, 2, '; ');
	return {
		claims: [...claims, ...drift.claims],
		observations: [
			createObservation('info', baselineLineName, title, claims[0]?.id),
			...[modelAspect, speedAspect].map(createAspectObservation),
			...drift.observations,
			...otherAspects.map(createAspectObservation),
			...(workloadText ? [createObservation('info', `${baselineLineName} workload`, workloadText)] : []),
		],
	};
}
