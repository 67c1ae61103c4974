/** Characters per token in agent text; used when no server token count is available. */
export const typicalCharactersPerToken = 4;
