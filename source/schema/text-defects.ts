/** The kinds of degenerate text. The keys are public: saved results contain them. */
const textDefectDescriptions = {
	repetition: 'a repeated token',
	mixed_scripts: 'mixed-script noise',
	replacement_characters: 'invalid characters',
	tokenizer_markers: 'tokenizer markers',
	special_tokens: 'special tokens',
	phrase_loop: 'a loop',
	empty: 'no text',
	reasoning_markup: 'reasoning markup',
};
export type TextDefect = keyof typeof textDefectDescriptions;

/** A healthy server can produce these with a weak model, so they alone do not prove corruption. */
export const isModelDefect = (defect: string): boolean => defect === 'phrase_loop' || defect === 'empty';

/** Reasoning markup is a missing parser; the text itself is intact. */
export const isDegenerate = (defect: string): boolean => defect !== 'reasoning_markup';

export const isCorruption = (defect: string): boolean => isDegenerate(defect) && !isModelDefect(defect);

export const isTextDefect = (defect: string): defect is TextDefect => Object.hasOwn(textDefectDescriptions, defect);

/** Accepts any string, because a file from another version can contain other defects. */
export const describeTextDefect = (defect: string): string =>
	isTextDefect(defect) ? textDefectDescriptions[defect] : defect;
