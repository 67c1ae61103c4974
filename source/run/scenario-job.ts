import type {JobInputs, PreparedJob} from '../modes/job.ts';
import type {RunOptions, ScenarioJob} from '../modes/options.ts';
import {loadScenario} from '../scenario/load.ts';
import {negotiateFields} from '../server/first-request.ts';
import {getWorkload, getWorkloadKind, workloads} from '../steps/all-workloads.ts';
import {type ScenarioStep, StepRunner} from './step-runner.ts';

/** Yields a notice for each option that has no effect on any of `steps`. */
function* findIneffectiveOptions(steps: ScenarioStep[], {seed}: ScenarioJob, {target}: RunOptions): Generator<string> {
	if (!steps.some(({workload}) => workload.usesDestination)) {
		const kinds = workloads.filter(workload => workload.usesDestination).map(getWorkloadKind);
		const reason = `has no effect: this scenario has no ${kinds.join(' or ')} step.`;
		if (target.destination) yield `--dst-url ${reason}`;
		if (target.keys.destination) yield `--dst-api-key ${reason}`;
	}
	if (Object.keys(target.extraBody).length > 0 && steps.every(({workload, settings}) => workload.hasOwnApi?.(settings)))
		yield '--extra-body has no effect: it does not apply to the Tinker API.';
	if (seed !== undefined && steps.every(({workload}) => workload.ignoresSeed))
		yield `--seed has no effect: ${steps[0]?.workload.ignoresSeed}`;
}

export async function prepareScenario(job: ScenarioJob, {options, onNotice}: JobInputs): Promise<PreparedJob> {
	const loadedScenario = await loadScenario(job.source, job.overrides, onNotice);
	const scenario = {...loadedScenario, steps: loadedScenario.steps.filter(({kind}) => kind !== job.excludedKind)};
	const steps: ScenarioStep[] = scenario.steps.map(settings => ({workload: getWorkload(settings.kind), settings}));
	for (const notice of findIneffectiveOptions(steps, job, options)) onNotice(notice);
	const seed = job.seed ?? 1;
	let runner: StepRunner | undefined;
	return {
		scenario,
		seed,
		requirements: {
			api: steps.some(({workload, settings}) => !workload.hasOwnApi?.(settings)) ? 'openai' : 'own',
			destination: steps.some(({workload}) => workload.usesDestination),
			validateTarget(target) {
				for (const {workload, settings} of steps) workload.validateTarget?.(settings, target);
			},
		},
		skipLevel: () => runner?.skipLevel(),
		async run(context) {
			const {recorder, session, monitor} = context;
			session.onServerInfoChange = server => recorder.record({type: 'learned', server});
			monitor.subscribe(recorder.record);
			let recordedRevision = 0;
			function recordAudit(): void {
				if (session.audit.revision === recordedRevision) return;
				recordedRevision = session.audit.revision;
				recorder.record({type: 'audit', audit: session.audit.getSummary()});
			}
			const stopSampling = context.startSampling(recorder.record, () => {
				recordAudit();
				return monitor.sampleIfOlderThan(0.5);
			});
			try {
				recorder.phase = 'waiting for the first response';
				if (context.needsNegotiation) await negotiateFields(session);
				runner = new StepRunner({...context, seed});
				await runner.runSteps(steps);
			} finally {
				stopSampling();
				recordAudit();
				monitor.subscribe(() => {});
			}
		},
	};
}
