import type {Completion} from '../api/protocols/completion.ts';
import {type Clock, sleep} from '../base/clock.ts';
import type {ServerSession} from '../server/session.ts';

/**
 * An engine can hang behind a responsive web server. It counts as hung after `consecutiveTimeouts` timeouts and no
 * success for `timeoutMultiple` times the request timeout.
 */
const hangThresholds = {consecutiveTimeouts: 8, timeoutMultiple: 4};

/** Time allowed for an unresponsive server to recover. */
const gracePeriod_s = 3;

/**
 * This many consecutive HTTP 401 responses mean that the key has expired or been revoked, rather than a transient
 * gateway error.
 */
const maxAuthFailures = 3;

/** Distinguishes a failed request from a lost server. */
export class LivenessMonitor {
	#lastSuccess_s: number;
	readonly #clock: Clock;
	#timeoutCount = 0;
	#authFailureCount = 0;
	#pendingProbe: Promise<void> | null = null;

	constructor(
		readonly session: ServerSession,
		readonly signal: AbortSignal,
		readonly onLost: (reason: string) => void,
	) {
		this.#clock = session.http.clock;
		this.#lastSuccess_s = this.#clock.now();
	}

	/** Resolves once the run is known to be able to continue, so that no agent spends its turns on a dead server. */
	recordCompletion({outcome, transportErrorKind, status}: Completion): Promise<void> | null {
		this.#authFailureCount = status === 401 ? this.#authFailureCount + 1 : 0;
		if (this.#authFailureCount === maxAuthFailures) this.onLost('the server now rejects the key (HTTP 401)');
		if (outcome === 'ok') {
			this.#lastSuccess_s = this.#clock.now();
			this.#timeoutCount = 0;
			return null;
		}
		const sinceSuccess_s = this.#clock.now() - this.#lastSuccess_s;
		if (
			outcome === 'timeout' &&
			++this.#timeoutCount >= hangThresholds.consecutiveTimeouts &&
			sinceSuccess_s > this.session.options.timeout_s * hangThresholds.timeoutMultiple
		) {
			this.onLost(`the server has finished no request for ${Math.round(sinceSuccess_s)} s`);
		} else if (transportErrorKind === 'network' || transportErrorKind === 'timeout' || status === 502) {
			this.#pendingProbe ??= this.#probeServer().finally(() => {
				this.#pendingProbe = null;
			});
		}
		return this.#pendingProbe;
	}

	async #probeServer(): Promise<void> {
		const {http} = this.session;
		const probeStart_s = this.#clock.now();
		for (let attempt = 1; ; attempt++) {
			const {status, transportError, error} = await http.get(`${http.address.api}/models`, {timeout_s: 5});
			// A proxy returns HTTP 502 if its upstream server is down.
			const hasResponded = status !== null && status !== 502;
			if (hasResponded || transportError?.kind === 'local' || this.signal.aborted || this.#lastSuccess_s > probeStart_s)
				return;
			if (attempt >= 2 && this.#clock.now() - probeStart_s >= gracePeriod_s)
				return this.onLost(`the server was lost (${error})`);
			await sleep(this.#clock, 0.3, this.signal);
		}
	}
}
