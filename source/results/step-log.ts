import type {PlannedLevel} from '../schema/level.ts';
import type {RunRecord} from '../schema/records.ts';
import type {LevelLog, LevelView} from '../schema/run-log.ts';
import type {ServerSample} from '../schema/telemetry.ts';
import {findStepKind} from '../steps/all-kinds.ts';
import {buildLevelView} from './level-summary.ts';
import type {Result} from './schema.ts';

type RecordOfType<Type> = Extract<RunRecord, {type: Type}>;

/** The records of one step. Derived values are cached until the records change. */
export class StepLog {
	params: unknown;
	#plannedLevels: PlannedLevel[] = [];
	readonly #levels: LevelLog[] = [];
	#views = new Map<LevelLog, LevelView>();
	#section: Partial<Result> | null = null;
	#server: Result['server'] | null = null;

	constructor(
		readonly step: number,
		readonly kind: string,
	) {}

	get runningLevel(): LevelLog | undefined {
		const lastLevel = this.#levels.at(-1);
		return lastLevel?.status === 'running' ? lastLevel : undefined;
	}

	setPlan(levels: PlannedLevel[], params: unknown): void {
		this.#plannedLevels = levels;
		this.params = params;
		this.#section = null;
	}

	beginLevel({plan, params, t_s}: RecordOfType<'level'>, lastSample: ServerSample | null): void {
		const samples = lastSample ? [lastSample] : [];
		this.#levels.push({
			...this.#createEmptyLevelLog(plan, this.#levels.length),
			params,
			status: 'running',
			started_s: t_s,
			until_s: t_s,
			samples,
		});
		this.#section = null;
	}

	add(record: RecordOfType<'request' | 'row' | 'over_window' | 'paused' | 'level_end' | 'server_sample'>): void {
		const level = record.type === 'row' ? this.#levels.at(-1) : this.runningLevel;
		if (!level) return;
		if (record.type === 'request') {
			level.requests.push(record.request);
			level.until_s = record.t_s;
		} else if (record.type === 'row') level.rows.push(record.row);
		else if (record.type === 'over_window') level.overContextLengthCount += record.requests;
		else if (record.type === 'paused') level.pauses.push(record);
		else if (record.type === 'server_sample') level.samples.push(record.sample);
		else level.status = record.how;
		this.#views.delete(level);
		this.#section = null;
	}

	addEnergy(watts: number, from_s: number, to_s: number): void {
		const level = this.runningLevel;
		if (!level || from_s < level.started_s) return;
		level.energy.joules += watts * (to_s - from_s);
		level.energy.duration_s += to_s - from_s;
	}

	interrupt(): void {
		this.add({type: 'level_end', t_s: 0, how: 'interrupted'});
	}

	/** Returns the plans of started levels, then of pending levels, in the order of `result.levels`. */
	getPlans(): PlannedLevel[] {
		return [...this.#levels.map(level => level.plan), ...this.#getPendingPlans()];
	}

	getSection({server, label, generated, dimensions, software}: Result): Partial<Result> {
		if (server !== this.#server) {
			this.#server = server;
			this.#views = new Map();
			this.#section = null;
		}
		if (this.#section) return this.#section;
		const levels = this.#levels.map(level => {
			const view = this.#views.get(level) ?? buildLevelView(level, server);
			this.#views.set(level, view);
			return view;
		});
		const {step, params} = this;
		const provenance = {step, label, model: server.model, generated, vllm_version: software.vllm ?? null, dimensions};
		const pendingViews = this.#getPendingPlans().map((plan, index) =>
			buildLevelView(this.#createEmptyLevelLog(plan, levels.length + index), server),
		);
		this.#section = {
			levels: [...levels, ...pendingViews].map(level => level.summary),
			requests: levels.flatMap(level => level.requests),
			...findStepKind(this.kind)?.summarize({params, levels, server, provenance}),
		};
		return this.#section;
	}

	/** Planned levels start in order; unplanned probes may run between them. */
	#getPendingPlans(): PlannedLevel[] {
		return this.#plannedLevels.slice(this.#levels.filter(level => level.plan.role !== 'probe').length);
	}

	#createEmptyLevelLog(plan: PlannedLevel, index: number): LevelLog {
		const {step, kind} = this;
		const emptyRecords = {
			requests: [],
			rows: [],
			samples: [],
			pauses: [],
			overContextLengthCount: 0,
			energy: {joules: 0, duration_s: 0},
		};
		return {step, index, kind, plan, params: null, status: 'pending', started_s: 0, until_s: 0, ...emptyRecords};
	}
}
