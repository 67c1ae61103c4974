import type {Section} from '../render/view-model.ts';
import type {BaseResult} from '../schema/base-result.ts';
import type {Claim} from '../schema/claims.ts';
import type {Level, LevelStatus} from '../schema/level.ts';
import type {Observation, RuleContext} from '../schema/rule.ts';
import type {StepRecords, StepView} from '../schema/run-log.ts';
import type {GateObservation} from './gate-observation.ts';

export type StepPlan<Params> = {step: number; params: Params};

/** Display status of a step or of one of its levels. `detail` is shown if the width allows. */
export type ProgressStage = {status: LevelStatus; mark: string; text: string; detail: string};

type StageContext = {
	/** The stage's first level. */
	level: Level;
	status: LevelStatus;
	turn: {current: number; last: number} | null;
	/** Failure count suffix, such as ", 2 failed", or empty. */
	failures: string;
};

/** A line of plain-text progress output, printed once per `key`. */
export type ProgressLine = [key: string, line: () => string];

/**
 * Gate lines that are truncated to one row when they pass. On a short terminal, the passed lines are merged into one
 * shared line.
 */
export type BriefGateLines = {
	names: readonly string[];
	/** The name of the shared line. */
	sharedName: string;
	/** Formats the shared line from the names of the lines that passed. */
	formatSharedText(passedNames: string[]): string;
};

/** The reporting hooks of a step kind, for finished and unfinished results. */
export type StepKindReporter<TResult extends BaseResult> = {
	/** The value of `kind` in a scenario. */
	name: string;
	/** Returns the steps that have a section. Other steps are shown and compared level by level. */
	listSectionSteps(result: TResult): {step: number}[];
	buildSections(result: TResult): Section[];
	/** Returns findings that any other finding may explain; they are therefore listed after the request findings. */
	findSymptoms?(context: RuleContext<TResult>): Observation[];
	/**
	 * Returns the claims of this kind's steps, or none if the scenario has no such step. The first claim answers the
	 * step's question. `result.findings` is complete.
	 */
	buildClaims?(result: TResult): Claim[];
	/** Returns the number of failed requests that a finding of this step kind explains. */
	countExplainedFailures?(result: TResult): number;
	/** Whether `level`, which belongs to this step kind, provoked rejections intentionally. */
	expectsRejections?(result: TResult, level: Level): boolean;
	getProgressLines?(result: TResult): ProgressLine[];
	/** True if progress output omits request counts and speeds because they are irrelevant to the step's outcome. */
	hidesRequests?: boolean;
	/** The step's label in the dashboard's progress strip, if it differs from `name`. */
	stageName?: string;
	/** True if each non-probe level is a separate stage in the progress strip. */
	levelsAreStages?: boolean;
	/** Returns null to use the default stage. */
	getStage?(result: TResult, context: StageContext): ProgressStage | null;
	/** Returns this step kind's observations for the report of the `check` command. */
	buildGateObservations?(result: TResult): GateObservation[];
	briefGateLines?: BriefGateLines;
};

/** Aggregates a step kind's journal records into its result fields and findings. */
export type StepKindAggregator<Fields, TResult extends BaseResult, Records extends StepRecords> = {
	createEmptyFields(): Fields;
	/**
	 * Returns one step's result fields. Arrays are appended to those of earlier steps; other fields overwrite earlier
	 * values.
	 */
	summarize(step: StepView<Records>): Partial<Fields>;
	/** Adjusts `stepFields` based on the result of the preceding steps. */
	reconcile?(stepFields: Partial<Fields>, earlierResult: TResult): Partial<Fields>;
	/** `plans` covers all steps of this kind, including those that have not started. */
	detectFindings?(context: RuleContext<TResult>, plans: StepPlan<Records['params']>[]): Observation[];
};

/**
 * A step kind's entry in all-kinds.ts. The dashboard loads it, so it must import neither zod nor the comparison code.
 */
export type StepKind<Fields, Records extends StepRecords> = StepKindReporter<BaseResult & Fields> &
	StepKindAggregator<Fields, BaseResult & Fields, Records>;
