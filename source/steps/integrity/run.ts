import type {ServerSession} from '../../server/session.ts';
import {planUniformLevel, type StepWorkload} from '../workload.ts';
import {chooseDepth} from './depth.ts';
import {fingerprintLevelPlan, recordFingerprint} from './fingerprint.ts';
import type {IntegrityRecords} from './schema.ts';
import {type IntegrityStep, integritySettings} from './settings.ts';
import {getOutputLimit, TaskRunner} from './task.ts';
import {shortPromptTokens, TrialRunner} from './trials.ts';

/** Typical output length; used only for the plan. */
const typicalOutputTokens = 40;

function planLevels(step: IntegrityStep, session: ServerSession) {
	const planLevel = (name: string, concurrency: number, requests: number, prompt: number) =>
		planUniformLevel(`integrity ${name}`, {concurrency, requests, prompt, output: typicalOutputTokens});
	const {promptTokens} = chooseDepth(step, session, getOutputLimit({session}), null);
	return {
		control: planLevel('control', 1, 1, shortPromptTokens),
		depth: {...planLevel('depth', 1, 2, promptTokens), uncached_tokens: promptTokens},
		batch: planLevel('batch', step.batch_size, step.batch_size, shortPromptTokens),
	};
}

export const integrityWorkload: StepWorkload<typeof integritySettings.schema, IntegrityRecords> = {
	...integritySettings,
	plan: (step, session) => ({
		levels: [
			...(step.tasks ? Object.values(planLevels(step, session)) : []),
			...(step.fingerprint ? [fingerprintLevelPlan] : []),
		],
	}),

	async run(step, context) {
		if (!step.tasks) return recordFingerprint(context, []);
		const plans = planLevels(step, context.session);
		const taskRunner = new TaskRunner(context, await context.createPromptBuilder(step.depth_tokens));
		const trialRunner = new TrialRunner(step, context, taskRunner);
		await context.runLevel(plans.control, null, level => trialRunner.runControl(level));
		if (trialRunner.hasFailed('control')) return context.updatePlan({levels: [plans.control]});
		await context.runLevel(plans.depth, null, level => trialRunner.runDepthAndCached(level));
		await context.runLevel(plans.batch, null, level => trialRunner.runBatch(level));
		if (step.fingerprint) await recordFingerprint(context, Object.values(plans));
	},
};
