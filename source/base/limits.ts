const mebibyte = 2 ** 20;

/** Maximum input sizes; larger input is rejected. docs/commands.md documents them for users. */
export const limits = {
	/** The total size of the headers of one HTTP response. */
	responseHeaderBytes: 2 ** 20,
	agents: 4096,
	turns: 100_000,
	promptTokens: 16_000_000,
	outputTokens: 1_000_000,
	requestsPerLevel: 1_000_000,
	requestsPerRun: 4_000_000,
	scenarioBytes: 192 * mebibyte,
	yamlCharacters: mebibyte,
	yamlAliases: 100,
	steps: 100,
	replicas: 64,
	traceEntryBytes: 64 * mebibyte,
	nesting: 64,
	/**
	 * Applies to each part of a result that must fit in one string: a single line, or the JSON skeleton without its
	 * one-per-line rows.
	 */
	resultBytes: 500 * mebibyte,
	eventCharacters: 16 * mebibyte,
	metricsBytes: 32 * mebibyte,
	responseBytes: 256 * mebibyte,
} as const;
