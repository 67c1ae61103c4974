import type {Completion} from '../../api/protocols/completion.ts';

type SendRequest = () => Promise<Completion>;

/** Whether two unsuccessful requests ended in the same way. */
export const isSameFailure = (first: Completion, second: Completion): boolean =>
	first.outcome === second.outcome && first.status === second.status;

/**
 * Tests whether the feature that distinguishes `sendProbe` from `sendControl` causes `failure`. The probe must fail
 * twice between two accepted controls, which excludes a fault that is periodic, temporary or tied to cache hits.
 */
export async function confirmFailureCause(
	failure: Completion,
	sendProbe: SendRequest,
	sendControl: SendRequest,
): Promise<boolean> {
	const isControlAccepted = async () => ['ok', 'aborted'].includes((await sendControl()).outcome);
	const isReproduced = async () => isSameFailure(failure, await sendProbe());
	return (await isControlAccepted()) && (await isReproduced()) && (await isReproduced()) && isControlAccepted();
}
