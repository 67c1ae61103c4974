import type {ModeDefinition} from '../modes/mode.ts';
import type {Mode} from '../schema/base-result.ts';
import {tapMode} from '../tap/mode.ts';
import {watchMode} from '../watch/mode.ts';

/** `run` has no definition, because its step kinds supply the same parts. */
const modeDefinitions: Record<Mode, ModeDefinition | null> = {run: null, watch: watchMode, tap: tapMode};

export const findModeDefinition = ({mode}: {mode: Mode}): ModeDefinition | null => modeDefinitions[mode];
