const maxModelNameLength = 120;
/** A model name may be a full file path that contains a user name. */
const directoryPrefixPattern = /^(\/|\w:\\).*[/\\]/;

/** Makes the model name of a request or response safe to display and save. */
export const sanitizeModelName = (name: string, redactText: (text: string, maxLength: number) => string): string =>
	redactText(name.replace(directoryPrefixPattern, ''), maxModelNameLength);
