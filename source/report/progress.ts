import {
	formatClockTime,
	formatCount,
	formatDuration,
	formatPlural,
	formatTokenRate,
	formatTokens,
} from '../base/format.ts';
import {sanitizeTerminalText} from '../base/text.ts';
import {formatServerLine} from '../render/describe.ts';
import {computeProgressInterval} from '../render/progress-interval.ts';
import {formatHitRate, joinWithDots, markIfEstimated} from '../render/symbols.ts';
import {findModeDefinition} from '../results/all-modes.ts';
import type {Result} from '../results/schema.ts';
import type {LiveState, Snapshot} from '../results/snapshot.ts';
import type {Finding} from '../schema/finding.ts';
import type {Level} from '../schema/level.ts';
import {isProbe} from '../schema/run-log.ts';
import {findStepKind, stepKinds} from '../steps/all-kinds.ts';
import type {ProgressLine} from '../steps/kind.ts';

/** After `max_s` a line is printed even if no request has finished, as a heartbeat in the log. */
const progressInterval = {ageRatio: 0.5, max_s: 15};

export const formatPlanLine = ({requests, prompt_tokens, output_tokens}: LiveState['planned']): string =>
	`Sending ${formatPlural(requests, 'request')}: ${formatTokens(prompt_tokens)} prompt and ${formatTokens(output_tokens)} output tokens.`;

const formatLevelMetrics = (level: Level) => [
	level.requests_failed > 0 && `${formatCount(level.requests_failed)} failed`,
	level.requests_over_window > 0 && `${formatCount(level.requests_over_window)} over the context length`,
	level.ttft_p50_s !== null && `TTFT p50 ${formatDuration(level.ttft_p50_s)}`,
	level.decode_p50_tok_s !== null &&
		`decode ${markIfEstimated(formatTokenRate(level.decode_p50_tok_s), level.estimated)}`,
	level.hit_rate !== null && `hits ${formatHitRate(level.hit_rate, level.hit_approximate)}`,
];

const formatRequestProgress = (level: Level) =>
	`${formatCount(level.requests_ok)}/${formatPlural(level.requests_planned, 'request')}`;

const formatLevelEndLine = (level: Level) =>
	`${level.name}: ${joinWithDots([level.status === 'ok' ? 'done' : level.status, formatRequestProgress(level), ...formatLevelMetrics(level)])}`;

const formatRunningLevelLine = (level: Level, {turn, isTimeLimited, remaining_s}: LiveState) =>
	`${level.name}: ${joinWithDots([
		turn
			? `turn ${turn.current}/${turn.last}`
			: isTimeLimited
				? formatPlural(level.requests_ok, 'request')
				: formatRequestProgress(level),
		...(isProbe(level) ? [] : formatLevelMetrics(level)),
		remaining_s !== null && !isProbe(level) && `~${formatClockTime(remaining_s)} left`,
	])}`;

/**
 * A log line cannot be retracted, so a finding is printed only after its level has ended. Run-wide findings appear in
 * the summary.
 */
function isFindingFinal({code, severity, step, level: name}: Finding, {levels}: Result): boolean {
	if (code === 'metrics_mixed') return true;
	if (step === null || severity === 'info') return false;
	return !levels.some(level => level.step === step && level.name === name && level.status === 'running');
}

/** Yields one-time events, each with a key that is stable even if its message changes. */
function* generateProgressEvents(result: Result, live: LiveState | null): Generator<ProgressLine> {
	if (result.server.url !== '') yield ['server', () => formatServerLine(result)];
	if (live && live.planned.requests > 0) yield ['plan', () => formatPlanLine(live.planned)];
	for (const level of result.levels) {
		const key = `${level.step} ${level.name}`;
		for (const reason of Object.keys(level.errors).slice(0, 5)) {
			yield [`error ${key} ${reason}`, () => `${level.name}: a request failed: ${reason}`];
		}
		if (level.status === 'pending' || level.status === 'running') continue;
		// Probes and checks report their own outcomes; the speed of their requests is irrelevant.
		if (!isProbe(level) && !findStepKind(level.kind)?.hidesRequests)
			yield [`end ${key}`, () => formatLevelEndLine(level)];
	}
	for (const kind of stepKinds) yield* kind.getProgressLines?.(result) ?? [];
	// `pool_overflow` applies only until its level has run, so it is logged as a forecast instead of a warning.
	for (const {step, level, message} of result.findings.filter(({code}) => code === 'pool_overflow')) {
		yield [`forecast ${step} ${level}`, () => `forecast: ${message}`];
	}
	for (const finding of result.findings.filter(candidateFinding => isFindingFinal(candidateFinding, result))) {
		const {code, step, level, severity, message} = finding;
		yield [`finding ${code} ${step} ${level}`, () => `${severity}: ${message}`];
	}
	for (const restart_s of result.telemetry.restarts_s) yield [`restart ${restart_s}`, () => 'The server restarted.'];
}

/**
 * Creates a formatter for output without a dashboard. Each call returns the lines added since the previous call,
 * without escape codes.
 */
export function createProgressFormatter(): (snapshot: Snapshot) => string[] {
	const printedKeys = new Set<string>();
	let lastPrinted = {at_s: 0, state: ''};
	/** The current level; `key` is null between levels. */
	let stage: {key: string | null; began_s: number} = {key: null, began_s: 0};
	let getModeLines: ((result: Result) => string[]) | undefined;

	function getStatusLines(live: LiveState): string[] {
		const {level, phase, elapsed_s} = live;
		const key = level && `${level.step} ${level.index}`;
		if (key !== stage.key) stage = {key, began_s: elapsed_s};
		const emitIfDue = (state: string, line: string) => {
			const interval_s =
				state === lastPrinted.state
					? progressInterval.max_s
					: computeProgressInterval(lastPrinted.at_s - stage.began_s, progressInterval);
			if (elapsed_s - lastPrinted.at_s < interval_s) return [];
			lastPrinted = {at_s: elapsed_s, state};
			return [line];
		};
		if (level)
			return emitIfDue(
				`${level.name} ${level.requests_ok} ${level.requests_failed}`,
				formatRunningLevelLine(level, live),
			);
		return phase ? emitIfDue(phase, phase) : [];
	}

	return ({result, live}) => {
		const mode = findModeDefinition(result);
		getModeLines ??= mode?.createProgressFormatter();
		const modeLines = getModeLines?.(result);
		if (modeLines && mode?.replacesGenericProgress) return modeLines;
		const lines: string[] = [];
		for (const [key, formatLine] of generateProgressEvents(result, live)) {
			if (!printedKeys.has(key)) lines.push(formatLine());
			printedKeys.add(key);
		}
		if (modeLines) lines.push(...modeLines);
		else if (live) lines.push(...getStatusLines(live));
		const time = formatClockTime(live?.elapsed_s ?? result.duration_s).padStart(5);
		return lines.map(line => `${time}  ${sanitizeTerminalText(line)}`);
	};
}
