import {formatCount, formatDuration, formatTokenRate} from '../../base/format.ts';
import {isObject} from '../../base/json.ts';
import {truncateText} from '../../base/text.ts';
import {findModeDefinition} from '../../results/all-modes.ts';
import type {Result} from '../../results/schema.ts';
import {sloSchema} from '../../schema/fields.ts';
import {findSavedKind} from '../../steps/all-saved.ts';
import type {ReportDocument} from './document.ts';

type SavedScenarioStep = Result['scenario']['steps'][number];

const maxSettingLength = 80;

function formatSettingValue(value: unknown): string {
	if (!Array.isArray(value)) return typeof value === 'object' ? JSON.stringify(value) : String(value);
	return value.some(isObject) ? `(${formatCount(value.length)})` : value.join(', ');
}

function describeStep(step: SavedScenarioStep, index: number, result: Result): string {
	const {kind, slo: _, ...settings} = step;
	const savedKind = findSavedKind(kind);
	const customDescription = savedKind?.describeStep?.(result, index);
	if (customDescription) return customDescription;
	const formattedSettings = Object.entries(settings).map(
		([key, value]) => `${key} ${truncateText(formatSettingValue(value), maxSettingLength)}`,
	);
	return `${savedKind?.purpose ?? `A step of the kind ${kind}.`}${formattedSettings.length > 0 ? ` Settings: ${formattedSettings.join('; ')}.` : ''}`;
}

export function describeWorkload(result: Result): string[] {
	const mode = findModeDefinition(result);
	if (mode) return [mode.workloadDescription];
	return result.scenario.steps.map((step, index) => describeStep(step, index, result));
}

function describeSlo(rawSlo: unknown): string {
	const {ttft_s, decode_tok_s, e2e_s, stall_s} = sloSchema.loose().safeParse(rawSlo).data ?? {};
	const limits = [
		ttft_s && `TTFT within ${formatDuration(ttft_s)}`,
		decode_tok_s && `decoding at ${formatTokenRate(decode_tok_s)} or more`,
		e2e_s && `latency within ${formatDuration(e2e_s)}`,
		stall_s && `no stall over ${formatDuration(stall_s)}`,
	].filter(Boolean);
	return limits.length > 0 ? `A request should have ${limits.join(', ')}.` : '';
}

export function describeScenarioSlos({scenario, mode}: Result): string[] {
	if (mode !== 'run') return [];
	const lines = [...new Set(scenario.steps.map(step => describeSlo(step.slo)))].filter(Boolean);
	return lines.length > 0 ? lines : ['None was set.'];
}

/** Returns the deduplicated command lines that produced `results`. */
export function collectCommands(results: Result[]): Pick<ReportDocument, 'commands' | 'commandNote'> {
	const commands = results.flatMap(({method}) => (typeof method.command === 'string' ? method.command : []));
	const isRebuilt = results.some(({method}) => method.command_rebuilt);
	return {
		commands: [...new Set(commands)],
		commandNote: isRebuilt ? 'Rebuilt from the settings in the result, which does not record its command.' : null,
	};
}
