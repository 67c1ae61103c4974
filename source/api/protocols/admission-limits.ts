/** The error messages of the engines' admission control, each with the setting that holds the limit. */
const admissionLimits: [message: RegExp, setting: string][] = [
	[/engine is currently busy and cannot accept new requests/i, "vLLM's --max-num-queued-reqs"],
	[/prefill token backlog limit/i, "vLLM's --max-num-queued-tokens"],
	[/the request queue is full|aborted by a higher priority request/i, "SGLang's --max-queued-requests"],
	[/request waiting timeout reached/i, 'SGLANG_REQ_WAITING_TIMEOUT'],
	[/maximum pending requests exceeded/i, 'OLLAMA_MAX_QUEUE'],
];

/** The engine setting whose limit produced `errorMessage`, or null. A gateway may have wrapped the message, and a tap replaces it with the setting in parentheses. */
export const findAdmissionLimit = (errorMessage: string | null): string | null =>
	admissionLimits.find(
		([message, setting]) => message.test(errorMessage ?? '') || errorMessage?.includes(`(${setting})`),
	)?.[1] ?? null;
