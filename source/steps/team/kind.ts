import {formatClockTime, formatDuration, formatPlural, formatTokenRate} from '../../base/format.ts';
import {getPassSymbol, joinWithDots, statusSymbols} from '../../render/symbols.ts';
import {evaluateRules} from '../../schema/rule.ts';
import {isProbe} from '../../schema/run-log.ts';
import type {ProgressLine, StepKind} from '../kind.ts';
import {buildTeamClaims} from './claims.ts';
import {teamRules} from './findings.ts';
import {bottleneckNames, typicalSearchTimeText} from './messages.ts';
import {buildTeamSections} from './page.ts';
import type {Team, TeamFields, TeamLevel, TeamRecords, TeamResult} from './schema.ts';
import {summarizeTeamStep} from './summary.ts';

const formatLevelLine = (level: TeamLevel): string =>
	`${formatPlural(level.developers, 'developer')}: ${joinWithDots([
		level.meets_slo ? 'meets the SLO' : `misses the SLO${level.limit ? ` (${bottleneckNames[level.limit]})` : ''}`,
		`p95 TTFT ${formatDuration(level.ttft_p95_s)}`,
		`p25 decode ${formatTokenRate(level.decode_p25_tok_s)}`,
		formatPlural(level.calls, 'request'),
	])}`;

function* generateProgressLines({step, searched, predicted, expected_s, levels}: Team): Generator<ProgressLine> {
	if (searched && levels.length === 0 && !predicted)
		yield [`team ${step}`, () => `${typicalSearchTimeText} Ctrl-C gives the best result so far.`];
	const evaluatedLevels = levels.filter(level => level.meets_slo !== null);
	for (const level of evaluatedLevels) yield [`team ${step} ${level.index}`, () => formatLevelLine(level)];
	if (expected_s !== null) {
		const durationText = `should take about ${formatClockTime(expected_s)} in all.`;
		const initialLine = predicted
			? `The prediction is about ${formatPlural(predicted.developers, 'developer')}. If that holds, this step ${durationText}`
			: `This step ${durationText}`;
		const line = evaluatedLevels.length === 0 ? initialLine : `More counts are needed, so this step ${durationText}`;
		yield [`team ${step} expects ${expected_s}`, () => line];
	}
}

const findTeamLevel = ({teams}: TeamResult, {step, index}: {step: number; index: number}) =>
	teams.find(team => team.step === step)?.levels.find(level => level.index === index);

export const teamKind: StepKind<TeamFields, TeamRecords> = {
	name: 'team',
	createEmptyFields: () => ({teams: [], cache_tests: []}),
	summarize: summarizeTeamStep,
	listSectionSteps: result => result.teams,
	buildSections: buildTeamSections,
	detectFindings: context => evaluateRules(teamRules, context),
	buildClaims: buildTeamClaims,
	// A search exceeds the capacity on purpose, where it can hit a full KV cache or a rate limit.
	expectsRejections: (result, level) =>
		result.teams.some(team => team.step === level.step && team.searched) &&
		(level.status === 'running' || findTeamLevel(result, level)?.meets_slo === false),
	getProgressLines: ({teams}) => teams.flatMap(team => [...generateProgressLines(team)]),
	hidesRequests: true,
	levelsAreStages: true,
	getStage(result, {level, status, failures}) {
		if (isProbe(level)) return null;
		const meets = findTeamLevel(result, level)?.meets_slo ?? null;
		const mark = meets === null ? statusSymbols[status] : getPassSymbol(meets);
		return {status, mark, text: level.name + failures, detail: ''};
	},
};
