export const requestedFilePath = 'src/server/routes/user_settings.v2.ts';

/** A prompt that any model with a file-reading tool should answer with one tool call. */
export const fileQuestion = `Read the file ${requestedFilePath} and tell me what it does.`;
