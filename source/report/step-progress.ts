import {formatCount} from '../base/format.ts';
import {computeSum} from '../base/statistics.ts';
import {statusSymbols} from '../render/symbols.ts';
import type {Section} from '../render/view-model.ts';
import type {Snapshot} from '../results/snapshot.ts';
import type {Level, LevelStatus} from '../schema/level.ts';
import {isProbe} from '../schema/run-log.ts';
import {findStepKind} from '../steps/all-kinds.ts';
import type {ProgressStage} from '../steps/kind.ts';

const statusesByPrecedence: LevelStatus[] = [
	'running',
	'interrupted',
	'failed',
	'partial',
	'truncated',
	'ok',
	'skipped',
];

const isSeparateStage = (level: Level) => findStepKind(level.kind)?.levelsAreStages && !isProbe(level);

function buildStage(levels: Level[], {result, live}: Snapshot, sections: Section[]): ProgressStage {
	const [firstLevel] = levels as [Level];
	const failedCount = computeSum(levels.map(level => level.requests_failed));
	const failureSuffix = failedCount ? `, ${formatCount(failedCount)} failed` : '';
	const finishedCount = levels.filter(level => level.status !== 'pending' && level.status !== 'running').length;
	let status = statusesByPrecedence.find(candidate => levels.some(level => level.status === candidate)) ?? 'pending';
	if (finishedCount > 0 && finishedCount < levels.length && live) status = 'running';
	if (status === 'failed' && levels.some(level => level.requests_ok > 0)) status = 'partial';

	const kind = findStepKind(firstLevel.kind);
	const customStage = kind?.getStage?.(result, {
		level: firstLevel,
		status,
		turn: live?.turn ?? null,
		failures: failureSuffix,
	});
	if (customStage) return customStage;
	if (status === 'ok' && sections.some(section => section.step === firstLevel.step && section.failed))
		status = 'failed';
	const name = kind?.stageName ?? firstLevel.kind;
	const progress = levels.length > 1 && !isProbe(firstLevel) ? ` ${finishedCount}/${levels.length}` : '';
	const runningLevel = levels.find(level => level.status === 'running');
	const runningSuffix =
		runningLevel && !kind?.hidesRequests
			? `: ${runningLevel.name}, ${formatCount(runningLevel.requests_ok)}/${formatCount(runningLevel.requests_planned)} requests`
			: '';
	return {status, mark: statusSymbols[status], text: name + progress + runningSuffix + failureSuffix, detail: ''};
}

/** Builds the stages of a run in order: one per loop level, and one per other step. */
export function buildStages(snapshot: Snapshot, sections: Section[]): ProgressStage[] {
	const groups = Map.groupBy(snapshot.result.levels, level =>
		isSeparateStage(level) ? `${level.step} ${level.index}` : level.step,
	);
	return [...groups.values()].map(levels => buildStage(levels, snapshot, sections));
}
