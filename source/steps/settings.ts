import type * as z from 'zod';

export type ScenarioPath = readonly PropertyKey[];

/** An error at `path` in a scenario. The loader adds the file and line, or the flag. */
export class ScenarioError extends Error {
	constructor(
		readonly path: ScenarioPath,
		message: string,
	) {
		super(message);
	}
}

/**
 * Maps each key that can be ineffective to the reason, phrased to follow the key's name in a sentence; false if the key
 * has an effect.
 */
export type IneffectiveKeys = Record<string, string | false>;

export const describeIfIneffective = (isIneffective: unknown, reason: string) =>
	Boolean(isIneffective) && `has no effect: ${reason}`;

/** The scenario keys that a step kind accepts. */
export type StepSettings<Schema extends z.ZodObject> = {
	schema: Schema;
	/**
	 * Throws a `ScenarioError` if a constraint across several keys is violated. `path` is the step's path in the
	 * scenario.
	 */
	validate?(step: z.infer<Schema>, path: ScenarioPath): void;
	/** Applies the `keys` given with --set to the values that supersede them, in all steps of this kind. */
	applyOverrides?(steps: z.infer<Schema>[], keys: string[]): void;
	findIneffectiveKeys?(step: z.infer<Schema>): IneffectiveKeys;
};
