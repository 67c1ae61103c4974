/**
 * An error that the user can fix. The message states the cause and the remediation, and is printed without a stack
 * trace.
 */
export class UserError extends Error {
	constructor(
		/** Description of the cause. It is the complete message unless `remediation` is set. */
		readonly problem: string,
		/** `input` for invalid user input, `server` for an unusable server. */
		readonly errorKind: 'input' | 'server' = 'input',
		/** Suggested fix, appended to the message on a separate line. */
		remediation?: string,
	) {
		super(remediation ? `${problem}\n${remediation}` : problem);
	}
}

export const getErrorMessage = (error: unknown): string => (error instanceof Error ? error.message : String(error));

/** The `code` of a system or undici error, such as `ENOENT`. */
export const getErrorCode = (error: unknown): string | undefined => (error as {code?: string} | null)?.code;
