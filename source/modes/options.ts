import type {Requirements} from '../schema/requirements.ts';
import type {TargetOptions} from '../server/target.ts';

/** An unparsed command-line value for a scenario key. `flag` identifies it in messages. */
export type ScenarioOverride = {
	flag: string;
	keys: string[];
	text: string;
	/** A default from the configuration file is ignored by a scenario that has no step with its key. */
	isDefault?: boolean;
};

export type ScenarioJob = {
	type: 'run';
	/** The name of a built-in scenario, or a path. */
	source: string;
	overrides: ScenarioOverride[];
	/** A step kind to skip even though the scenario includes it. */
	excludedKind?: string;
	/** Seed for generating the prompt text. */
	seed?: number | undefined;
};

/** Scrapes the server's metrics without sending load. Runs until stopped unless `duration_s` is set. */
export type WatchJob = {type: 'watch'; duration_s?: number | undefined; requirements?: Requirements};

/**
 * Measures the traffic captured by the reverse proxy at `url`. If `showsText` is true, snapshots include prompt
 * excerpts.
 */
export type TapJob = {type: 'tap'; url: string; showsText: boolean};

/** The `type` of a job is the `mode` of its result. */
export type Job = ScenarioJob | WatchJob | TapJob;

/** All options of a run. Plain data, so that it can be sent to a worker thread. */
export type RunOptions = {
	job: Job;
	target: TargetOptions;
	/** Idle timeout: maximum seconds to wait for generated output. */
	timeout_s: number;
	/** How long to retry a server that is not ready. */
	wait_s?: number | undefined;
	/** The command line as recorded in the result, with API keys removed. */
	command?: string | undefined;
	label?: string | undefined;
	dimensions: Record<string, string>;
	notes?: string | undefined;
	/** Result file path; defaults to a new file in the results directory. */
	out?: string | undefined;
	force?: boolean | undefined;
	/** Whether snapshots are displayed during the run. */
	live: boolean;
	/** Interval between snapshot updates, if a longer one than the default is acceptable. */
	reportInterval_s?: number | undefined;
};
