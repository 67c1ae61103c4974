import {computeMax, computeSum} from '../base/statistics.ts';
import type {BaseResult} from './base-result.ts';
import type {Finding} from './finding.ts';
import type {Level} from './level.ts';
import type {Advice} from './server.ts';

export type RuleContext<ResultType extends BaseResult = BaseResult> = {result: ResultType; advice: Advice};

/** A finding as returned by a rule. `at` identifies the level that the finding refers to. */
export type Observation = Omit<Finding, 'step' | 'level'> & {at?: {step: number; name: string | null}};

/** Evaluates a possibly incomplete result and returns zero or more observations. */
export type FindingRule<ResultType extends BaseResult = BaseResult> = (
	context: RuleContext<ResultType>,
) => Observation | Observation[] | null;

export const evaluateRules = <ResultType extends BaseResult>(
	rules: FindingRule<ResultType>[],
	context: RuleContext<ResultType>,
): Observation[] => rules.flatMap(rule => rule(context) ?? []);

type NumericLevelField = {[Key in keyof Level]: Level[Key] extends number | null ? Key : never}[keyof Level];

export const sumLevelField = (levels: Level[], key: NumericLevelField): number =>
	computeSum(levels.map(level => level[key])) ?? 0;

export const isLevelFinished = (level: Level): boolean => level.status !== 'pending' && level.status !== 'running';

export const formatSentence = (text: string): string => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;

/** Returns the item for which `getValue` is highest. */
export function findMaxBy<Item>(items: Item[], getValue: (item: Item) => number | null): Item | undefined {
	const maxValue = computeMax(items.map(getValue));
	return maxValue === null ? undefined : items.find(item => getValue(item) === maxValue);
}

const severityRank = {error: 0, warning: 1, info: 2};

export const sortBySeverity = (findings: Finding[]): Finding[] =>
	findings.toSorted((a, b) => severityRank[a.severity] - severityRank[b.severity]);

/** How to enlarge the KV cache that holds running requests. */
export const getDeviceCacheAdvice = (advice: Advice): string => advice.growDeviceCache ?? advice.growPool;

/** Whether the server counted fewer prompt tokens than were sent, for any reason. */
export const hasUndercounts = ({audit, levels}: BaseResult): boolean =>
	Boolean(audit?.token_counts.undercounted) || sumLevelField(levels, 'requests_truncated') > 0;
