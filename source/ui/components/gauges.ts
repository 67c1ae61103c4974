import {formatClockTime, formatCount, formatPercent, formatTokens} from '../../base/format.ts';
import {renderHorizontalBar} from '../../render/terminal/bars.ts';
import {findFirstFitting, truncateToWidth} from '../../render/terminal/lines.ts';
import {highlightSymbols, type StyleFunction, style} from '../../render/terminal/style.ts';
import type {Snapshot} from '../../results/snapshot.ts';
import {kvCacheThresholds} from '../../schema/kv-cache-thresholds.ts';

export const labelWidth = 9;
const maxSampleAge_s = 10;

/** Renders `label` and the first of `textVariants` that fits; if none fits, the last is truncated. */
export const renderLabeledLine = (label: string, textVariants: string[], width: number): string =>
	style.gray(label.padEnd(labelWidth)) +
	highlightSymbols(
		findFirstFitting(textVariants, width - labelWidth) ||
			truncateToWidth(textVariants.at(-1) ?? '', width - labelWidth),
	);

/** Like `renderLabeledLine`, with a bar if `fraction` is known and a text variant fits next to it. */
export function renderGauge(
	label: string,
	fraction: number | null,
	textVariants: string[],
	width: number,
	applyStyle: StyleFunction,
): string {
	const barWidth = Math.floor((width - labelWidth) * (width < 50 ? 0.34 : 0.4));
	const text = findFirstFitting(textVariants, width - labelWidth - barWidth - 1);
	if (fraction === null || text === '') return renderLabeledLine(label, textVariants, width);
	return renderLabeledLine(label, [`${renderHorizontalBar(fraction, barWidth, applyStyle)} ${text}`], width);
}

/** Returns the last sample, or undefined if the run is live and the sample is older than `maxSampleAge_s`. */
export function getLatestSample<Sample extends {t_s: number}>(samples: Sample[], {live}: Snapshot): Sample | undefined {
	const sample = samples.at(-1);
	return sample && live && live.elapsed_s - sample.t_s > maxSampleAge_s ? undefined : sample;
}

export function renderKvCacheGauge(snapshot: Snapshot, width: number): string {
	const {result, live} = snapshot;
	const kvCacheTokens = result.server.pool_tokens ?? result.capacity.pool_tokens;
	const requiredTokens = live?.context_in_use_tokens ?? null;
	if (requiredTokens !== null && kvCacheTokens !== null) {
		const text = `${formatTokens(requiredTokens)} of ${formatTokens(kvCacheTokens)}`;
		const overflowSuffix = requiredTokens > kvCacheTokens ? ' ⚠' : '';
		const applyStyle = overflowSuffix
			? style.red
			: requiredTokens > kvCacheTokens * kvCacheThresholds.gaugeWarning
				? style.amber
				: style.green;
		const textVariants = [
			`need ${text} tokens${overflowSuffix}`,
			`need ${text}${overflowSuffix}`,
			text + overflowSuffix,
		];
		return renderGauge('KV cache', requiredTokens / kvCacheTokens, textVariants, width, applyStyle);
	}
	if (requiredTokens !== null) {
		return renderLabeledLine(
			'KV cache',
			[
				`size not reported; need ${formatTokens(requiredTokens)} tokens`,
				`unknown; need ${formatTokens(requiredTokens)} tok`,
			],
			width,
		);
	}
	const kvUsage = live ? (getLatestSample(result.telemetry.server, snapshot)?.kv_usage ?? null) : null;
	if (kvUsage === null)
		return renderLabeledLine(
			'KV cache',
			[kvCacheTokens === null ? 'size not reported' : `${formatTokens(kvCacheTokens)} tokens`],
			width,
		);
	const textVariants = [
		kvCacheTokens === null
			? ''
			: `${formatPercent(kvUsage)} of ${formatTokens(kvCacheTokens)} tokens in running requests`,
		kvCacheTokens === null ? '' : `${formatPercent(kvUsage)} of ${formatTokens(kvCacheTokens)} tokens active`,
		`${formatPercent(kvUsage)} active`,
	];
	return renderGauge(
		'KV cache',
		kvUsage,
		textVariants.filter(Boolean),
		width,
		kvUsage > kvCacheThresholds.gaugeWarning ? style.amber : style.green,
	);
}

export function renderQueueLine(snapshot: Snapshot, width: number): string {
	const {telemetry, server} = snapshot.result;
	const sample = getLatestSample(telemetry.server, snapshot);
	const lastSample = telemetry.server.at(-1);
	if (!sample) {
		const noMetricsReason = server.metrics_mixed ? 'metrics of several workers' : 'offers no metrics';
		const reason = lastSample
			? `no response since ${formatClockTime(lastSample.t_s)}`
			: server.metrics
				? 'no sample yet'
				: noMetricsReason;
		return renderLabeledLine('server', [reason], width);
	}
	const text = `${formatCount(sample.running)} running · ${formatCount(sample.waiting)} waiting`;
	return renderLabeledLine(
		'server',
		[server.slots === null ? text : `${text} · ${formatCount(server.slots)} slots`, text],
		width,
	);
}
