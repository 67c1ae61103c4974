import type {DiffExcerpt} from '../../base/text-diff.ts';
import type {CacheMiss, MissCause, MissSubcause} from '../../schema/miss.ts';

/**
 * A cache miss before its cost is computed. `excerpt` is user text: it is for display only and must never be written to
 * a file.
 */
export type MissDiagnosis = Pick<CacheMiss, 'cause' | 'sign' | 'where'> & {excerpt: DiffExcerpt | null};

export const createDiagnosis = (cause: MissCause, subcause: MissSubcause | null = null): MissDiagnosis => ({
	cause,
	sign: subcause,
	where: null,
	excerpt: null,
});
