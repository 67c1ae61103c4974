import {computeSum} from '../base/statistics.ts';
import type {DiffExcerpt} from '../base/text-diff.ts';
import type {AggregationContext, ModeAggregator} from '../modes/mode.ts';
import type {RunActivity, RunOutcome, RunRecord} from '../schema/records.ts';
import type {LevelLog} from '../schema/run-log.ts';
import type {Advice} from '../schema/server.ts';
import type {GpuSample} from '../schema/telemetry.ts';
import {formatVerdictText} from '../schema/verdict.ts';
import {findStepKind} from '../steps/all-kinds.ts';
import {findModeDefinition} from './all-modes.ts';
import {buildResultClaims} from './claims/all-claims.ts';
import {createClientLoadTracker} from './client-load.ts';
import {DownsampledSeries} from './downsampled-series.ts';
import {createEmptyResult} from './empty.ts';
import {collectFindings} from './findings/all-findings.ts';
import {createJournalGapFinding} from './findings/journal-gap.ts';
import {buildLiveState} from './live.ts';
import type {Result} from './schema.ts';
import {ServerHistory} from './server-history.ts';
import {ServingAggregator} from './serving/serving.ts';
import type {Snapshot} from './snapshot.ts';
import {StepLog} from './step-log.ts';
import {computeResultVerdict} from './verdict.ts';

/**
 * A switch to a worker with higher counters looks like traffic, so mixed metrics can start this long before they are
 * detected.
 */
const mixingDetectionLag_s = 60;

/** Merges `section` into `result`: array fields are concatenated and other fields are replaced. */
function mergeSection(result: Result, section: Partial<Result>): Result {
	const mergedEntries = Object.entries(section).map(([key, value]) => {
		const currentValue = result[key as keyof Result];
		return [key, Array.isArray(currentValue) && currentValue.length > 0 ? currentValue.concat(value as never) : value];
	});
	return {...result, ...Object.fromEntries(mergedEntries)};
}

/**
 * Aggregates journal records into a result. The live view, the saved file and journal recovery all use this aggregator.
 */
export function createResultAggregator() {
	let header = createEmptyResult();
	let advice: Advice | null = null;
	let modeAggregator: ModeAggregator | undefined;
	let hasEnded = false;
	let missingRecordCount = 0;
	let latest_s: number | null = null;
	let currentStep: StepLog | undefined;
	let cachedResult: Result | null = null;
	const steps = new Map<number, StepLog>();
	const levels: LevelLog[] = [];
	const serverHistory = new ServerHistory();
	const gpuSamples = new DownsampledSeries<GpuSample>();
	const clientLoad = createClientLoadTracker();
	const serving = new ServingAggregator();

	const getContext = (): AggregationContext => ({now_s: latest_s ?? 0, server: header.server, advice});

	function getStepLog(step: number, kind: string): StepLog {
		const log = steps.getOrInsertComputed(step, () => new StepLog(step, kind));
		return log;
	}

	/**
	 * A scenario run discards all its samples. A watch may be weeks old, so it retains those from before the metrics were
	 * mixed.
	 */
	function invalidateSamples(mixedSince_s: number): void {
		const since_s = modeAggregator ? mixedSince_s - mixingDetectionLag_s : 0;
		serverHistory.discardSince(since_s);
		modeAggregator?.discardSince?.(since_s);
		for (const level of levels) level.samples = [];
	}

	function addRecord(record: RunRecord): void {
		cachedResult = null;
		const t_s = 't_s' in record ? record.t_s : 'sample' in record ? record.sample.t_s : null;
		if (t_s !== null) latest_s = Math.max(latest_s ?? 0, t_s);
		serving.add(record, header.server);
		modeAggregator?.addRecord(record, getContext());
		switch (record.type) {
			case 'run': {
				const {type: _, advice: recordAdvice, ...headerFields} = record;
				header = {...header, ...headerFields};
				advice = recordAdvice;
				modeAggregator = findModeDefinition(header)?.createAggregator();
				break;
			}
			case 'learned':
				header = {
					...header,
					server: record.server ? {...header.server, ...record.server} : header.server,
					hardware: {...header.hardware, ...record.hardware},
					method: {...header.method, ...record.method},
				};
				advice = record.advice ?? advice;
				break;
			case 'replaced': {
				const {type: _, t_s: _t_s, advice: recordAdvice, ...headerFields} = record;
				serverHistory.discardSince(0);
				header = {...header, ...headerFields};
				advice = recordAdvice;
				break;
			}
			case 'audit':
				header = {...header, audit: record.audit};
				break;
			case 'samples_withdrawn':
				invalidateSamples(record.since_s);
				break;
			case 'plan':
				getStepLog(record.step, record.kind).setPlan(record.levels, record.params);
				break;
			case 'level':
				currentStep = getStepLog(record.step, record.kind);
				currentStep.beginLevel(record, serverHistory.latest);
				if (currentStep.runningLevel) levels.push(currentStep.runningLevel);
				break;
			case 'server_sample':
				serverHistory.add(record.sample);
				currentStep?.add(record);
				break;
			case 'gpu_sample': {
				const watts = computeSum(record.sample.gpus.map(gpu => gpu.power_w));
				if (gpuSamples.latest?.gpus.length && watts !== null)
					currentStep?.addEnergy(watts, gpuSamples.latest.t_s, record.sample.t_s);
				gpuSamples.add(record.sample);
				break;
			}
			case 'client_sample':
				clientLoad.add(record.sample, currentStep?.runningLevel !== undefined);
				break;
			case 'journal_gap':
				missingRecordCount += record.records;
				break;
			case 'end':
				header = {...header, status: record.status, status_reason: record.reason};
				hasEnded = true;
				currentStep?.interrupt();
				break;
			case 'request':
			case 'row':
			case 'over_window':
			case 'paused':
			case 'level_end':
				currentStep?.add(record);
		}
	}

	function buildResult(): Result {
		let partialResult: Result = {
			...header,
			duration_s: latest_s,
			telemetry: {...serverHistory.getSummary(), gpu: gpuSamples.samples},
			client: clientLoad.getSummary(),
			...serving.getSection(),
			...modeAggregator?.getSection(getContext()),
		};
		for (const log of steps.values()) {
			const section = log.getSection(header);
			partialResult = mergeSection(
				partialResult,
				findStepKind(log.kind)?.reconcile?.(section, partialResult) ?? section,
			);
		}
		partialResult.findings = advice ? collectFindings({result: partialResult, advice}, [...steps.values()]) : [];
		if (missingRecordCount > 0) partialResult.findings.unshift(createJournalGapFinding(missingRecordCount));
		partialResult.claims = buildResultClaims(partialResult);
		partialResult.verdict = formatVerdictText(computeResultVerdict(partialResult));
		return partialResult;
	}

	function getCurrentResult(): Result {
		cachedResult ??= buildResult();
		return cachedResult;
	}

	return {
		add: addRecord,
		/** Attaches a prompt excerpt to a tap's latest miss. Excerpts appear only in snapshots. */
		addExcerpt: (excerpt: DiffExcerpt) => modeAggregator?.addExcerpt?.(excerpt),
		/** Returns the final result. `outcome` is used if no `end` record arrived. */
		getResult(outcome: RunOutcome = {status: 'interrupted', reason: 'the run was interrupted'}): Result {
			if (!hasEnded) addRecord({type: 'end', t_s: latest_s ?? 0, ...outcome});
			return getCurrentResult();
		},
		getSnapshot(activity: RunActivity): Snapshot {
			const plans = [...steps.values()].flatMap(log => log.getPlans());
			const live = buildLiveState(getCurrentResult(), activity, plans, currentStep);
			return {result: getCurrentResult(), live: {...live, ...modeAggregator?.getLiveState?.(activity)}};
		},
	};
}
