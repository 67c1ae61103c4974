/** The conditions under which the same task is given, in the order of their first request. */
export const conditions = ['control', 'depth', 'cached', 'batch'] as const;
export type Condition = (typeof conditions)[number];
