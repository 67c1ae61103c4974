import type {Finding} from '../../schema/finding.ts';
import {evaluateRules, type RuleContext, sortBySeverity} from '../../schema/rule.ts';
import {stepKinds} from '../../steps/all-kinds.ts';
import type {StepPlan} from '../../steps/kind.ts';
import {findModeDefinition} from '../all-modes.ts';
import type {Result} from '../schema.ts';
import {loadRules} from './load.ts';
import {rejectionRules} from './rejections.ts';
import {detectMixedMetrics, replicaRules} from './replicas.ts';
import {requestRules} from './requests.ts';
import {responseRules} from './responses.ts';
import {stallRules} from './stalls.ts';
import {tailRules} from './tail-latency.ts';
import {tierRules} from './tiers.ts';

/** Returns the findings by descending severity, with causes before their symptoms. */
export const collectFindings = (
	context: RuleContext<Result>,
	plans: (StepPlan<unknown> & {kind: string})[],
): Finding[] =>
	sortBySeverity(
		[
			...stepKinds.flatMap(
				kind =>
					kind.detectFindings?.(
						context,
						plans.filter(plan => plan.kind === kind.name),
					) ?? [],
			),
			...evaluateRules(
				[
					...rejectionRules,
					...requestRules,
					...responseRules,
					...replicaRules,
					...tierRules,
					detectMixedMetrics,
					...(findModeDefinition(context.result)?.findingRules ?? []),
				],
				context,
			),
			...stepKinds.flatMap(kind => kind.findSymptoms?.(context) ?? []),
			...evaluateRules([...loadRules, ...stallRules, ...tailRules], context),
		].map(({at, ...finding}) => ({...finding, step: at?.step ?? null, level: at?.name ?? null})),
	);
