import {computeSum} from '../../base/statistics.ts';
import type {PlannedLevel} from '../../schema/level.ts';
import type {StepKindContext} from '../workload.ts';
import type {TeamParams, TeamRecords} from './schema.ts';

/**
 * Tracks a team step's measured parameters and expected levels. Each change is written to the journal as a new plan.
 */
export class TeamProgress {
	readonly #started_s: number;
	readonly #startedLevels: PlannedLevel[] = [];
	#expectedLevels: PlannedLevel[] = [];

	constructor(
		readonly context: StepKindContext<TeamRecords>,
		public params: TeamParams,
	) {
		this.#started_s = context.clock.now();
	}

	get elapsed_s(): number {
		return this.context.clock.now() - this.#started_s;
	}

	updateParams(changes: Partial<TeamParams>): void {
		this.params = {...this.params, ...changes, server_s: this.elapsed_s};
		this.context.updatePlan({levels: [...this.#startedLevels, ...this.#expectedLevels], params: this.params});
	}

	/** The expected duration is updated only when more levels are needed, to keep the displayed value stable. */
	setExpectedLevels(levels: PlannedLevel[]): void {
		const needsNewEstimate = this.#startedLevels.length === 0 || levels.length > this.#expectedLevels.length;
		this.#expectedLevels = levels;
		const remaining_s = computeSum(levels.flatMap(level => [level.lead_s, level.duration_s])) ?? 0;
		this.updateParams(needsNewEstimate ? {expected_s: this.elapsed_s + remaining_s} : {});
	}

	/** `level` must be the first expected level. */
	startLevel(level: PlannedLevel): void {
		this.#startedLevels.push(level);
		this.#expectedLevels.shift();
	}

	finish(changes: Partial<TeamParams>): void {
		this.#expectedLevels = [];
		this.updateParams(changes);
	}
}
