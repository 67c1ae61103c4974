import {sanitizeTerminalText} from '../base/text.ts';
import type {BaseResult} from '../schema/base-result.ts';

type SectionOrigin = {step: number | null; label: string; model: string};

export const getRunOrigin = (result: BaseResult, step: number | null = null): SectionOrigin => ({
	step,
	label: result.label,
	model: result.server.model,
});

export const createSectionHeader = (kind: string, {step, label, model}: SectionOrigin) => ({
	kind: sanitizeTerminalText(kind),
	step,
	label: sanitizeTerminalText(label),
	model: sanitizeTerminalText(model),
});

/** Appends the configuration label or step number to `title` if the file contains several. */
export const qualifyTitle = (
	title: string,
	sectionOrigin: SectionOrigin,
	siblings: readonly SectionOrigin[],
): string => {
	if (siblings.length < 2) return title;
	return `${title} (${siblings.some(sibling => sibling.label !== sectionOrigin.label) ? sectionOrigin.label : `step ${(sectionOrigin.step ?? 0) + 1}`})`;
};
