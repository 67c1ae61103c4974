import {formatCount, formatPlural} from '../../base/format.ts';
import {type Claim, createClaim, createUnknownClaim} from '../../schema/claims.ts';
import {createFindingClaim} from '../../schema/finding-claim.ts';
import type {FindingCode} from '../../schema/finding-codes.ts';
import {formatSentence} from '../../schema/rule.ts';
import {plainReplyCheckName, probeSets} from './names.ts';
import {filterByOutcome, formatProbeNames, parserProbesSubject} from './probe-reports.ts';
import type {Toolcalls, ToolcallsResult} from './schema.ts';

/** The findings that name the cause of failed tool checks. */
const causeCodes: FindingCode[] = ['tool_parser', 'no_tool_calls', 'malformed_tool_call'];

function describePassedChecks({checks, parser_probes: probes}: Toolcalls): string {
	const passedCount = filterByOutcome(probes, 'pass').length;
	const countPrefix = passedCount < probes.length ? `${passedCount} of ` : '';
	const probeText = probes.length > 0 ? ` and ${countPrefix}${formatPlural(probes.length, 'parser probe')}` : '';
	return `${formatPlural(checks.length, 'tool check')}${probeText} passed.`;
}

/** A check without an outcome counts as failed, because its request was rejected or its response never finished. */
function buildToolCheckClaim(section: Toolcalls, {findings}: ToolcallsResult): Claim {
	const {checks, total} = section;
	const failedChecks = checks.filter(check => !check.pass);
	const counts = {observed: failedChecks.length, total: checks.length};
	const totalText = formatPlural(total, 'tool check');
	if (failedChecks.length === 0)
		return checks.length < total
			? createUnknownClaim('tool_calls', `${formatCount(checks.length)} of ${totalText} ran.`)
			: createClaim('tool_calls', 'pass', describePassedChecks(section), counts);
	const cause = findings.find(({code}) => causeCodes.includes(code));
	if (cause) return {...createFindingClaim(cause), ...counts};
	const names = failedChecks.map(check => check.name).join(', ');
	const detail = `${formatCount(failedChecks.length)} of ${totalText} did not pass (${names}).`;
	return createClaim('tool_calls', 'fail', detail, counts);
}

function buildPlainReplyClaims({plain_reply: check}: Toolcalls, {findings}: ToolcallsResult): Claim[] {
	if (!check) return [];
	const evidence = {subject: plainReplyCheckName, observed: Number(!check.pass), total: 1};
	if (check.pass) return [createClaim('text', 'pass', 'A plain response is well-formed.', evidence)];
	// The `requests` claim reports the failure, which says nothing about the text.
	if (check.cause === 'request_failed') return [];
	const cause = findings.find(({code}) => code === 'garbled_output');
	if (cause) return [{...createFindingClaim(cause), ...evidence}];
	return [createClaim('text', 'fail', 'A plain request got no usable response.', evidence)];
}

/** The other probes can be `unknown` because they do not apply to the model. */
const alwaysApplicableProbes: readonly string[] = probeSets.editing;

function buildUndecidedProbeClaims(probes: Toolcalls['parser_probes']): Claim[] {
	const undecidedProbes = probes.filter(
		({name, outcome}) => outcome === 'unexplained' || (outcome === 'unknown' && alwaysApplicableProbes.includes(name)),
	);
	if (undecidedProbes.length === 0) return [];
	const detail = `${formatCount(undecidedProbes.length)} of ${formatPlural(probes.length, 'parser probe')} had no conclusive result (${formatProbeNames(undecidedProbes)}).`;
	return [createUnknownClaim('tool_calls', detail, parserProbesSubject)];
}

function buildParserClaims({parser_probes: probes}: Toolcalls): Claim[] {
	const failedProbes = filterByOutcome(probes, 'engine_fault');
	if (failedProbes.length === 0) return buildUndecidedProbeClaims(probes);
	const clause = `the engine failed ${formatCount(failedProbes.length)} of ${formatPlural(probes.length, 'parser probe')} (${formatProbeNames(failedProbes)})`;
	const evidence = {subject: parserProbesSubject, observed: failedProbes.length, total: probes.length};
	return [createClaim('tool_calls', 'fail', formatSentence(clause), evidence)];
}

/** Garbled text leads, because it explains failed tool checks. */
export function buildToolcallsClaims(section: Toolcalls, result: ToolcallsResult): Claim[] {
	const textClaims = buildPlainReplyClaims(section, result);
	const toolClaims = [buildToolCheckClaim(section, result), ...buildParserClaims(section)];
	return section.plain_reply?.pass === false ? [...textClaims, ...toolClaims] : [...toolClaims, ...textClaims];
}
