import type {JobInputs, PreparedJob} from '../modes/job.ts';
import type {Job} from '../modes/options.ts';
import type {Mode} from '../schema/base-result.ts';

type JobPreparer<JobType> = (job: JobType, inputs: JobInputs) => PreparedJob | Promise<PreparedJob>;

/** Imported lazily, so that the measuring thread parses only the code of its own mode. */
const jobLoaders: {[Name in Mode]: () => Promise<JobPreparer<Extract<Job, {type: Name}>>>} = {
	run: async () => (await import('./scenario-job.ts')).prepareScenario,
	watch: async () => (await import('../watch/job.ts')).prepareWatch,
	tap: async () => (await import('../tap/job.ts')).prepareTap,
};

export async function prepareJob(inputs: JobInputs): Promise<PreparedJob> {
	const {job} = inputs.options;
	const prepareModeJob = (await jobLoaders[job.type]()) as JobPreparer<Job>;
	return prepareModeJob(job, inputs);
}
