export const exitStatus = {done: 0, failed: 1, badInput: 2, unreachable: 3} as const;

/** Exit status of an aborted run or command, by error kind. */
export const exitStatusByErrorKind = {
	input: exitStatus.badInput,
	server: exitStatus.unreachable,
	turnscope: exitStatus.failed,
} as const;
