import {UserError} from '../base/errors.ts';
import {openai} from '../engines/openai.ts';
import type {RunOptions} from '../modes/options.ts';
import {identifyServer} from '../server/identify.ts';
import {MetricsMonitor} from '../server/monitor.ts';
import {ServerSession} from '../server/session.ts';
import type {Target} from '../server/target.ts';

/** Exponential backoff between polls, from `initial` up to `max`. */
const retryDelay_s = {initial: 2, max: 60};

/**
 * Polls a server that may be down, loading or require authentication, until discovery succeeds. Sends no generation
 * requests.
 */
export class ServerFinder {
	/** Represents the server until it has been discovered. */
	readonly placeholderMonitor: MetricsMonitor;
	monitor: MetricsMonitor | null = null;
	/** Error message of the latest failed poll, without the suggested fix. */
	lastError: string | null = null;
	onFound: (monitor: MetricsMonitor) => void = () => {};
	#pendingPoll: Promise<void> | null = null;
	#retryDelay_s = retryDelay_s.initial;
	#nextPoll_s = 0;
	#wasServing = false;

	constructor(
		readonly target: Target,
		readonly options: RunOptions,
	) {
		const listing = {http: target.server, headers: {}, entry: undefined, entries: [], model: '', mayLoadModel: false};
		const {timeout_s, target: targetOptions} = options;
		const settings = {timeout_s, extraBody: targetOptions.extraBody};
		this.placeholderMonitor = new MetricsMonitor(
			new ServerSession({engine: openai, simulated: false, listing}, settings),
		);
	}

	pollServer(): Promise<void> {
		this.#pendingPoll ??= this.#discoverServer().finally(() => {
			this.#pendingPoll = null;
		});
		return this.#pendingPoll;
	}

	pollIfDue(): void {
		if (!this.monitor && this.placeholderMonitor.clock.now() >= this.#nextPoll_s) void this.pollServer();
	}

	/** Polls immediately when the server starts serving its clients, so that its engine is identified in time. */
	async recordResponseStatus(status: number | null): Promise<void> {
		const hasStartedServing = status === 200 && !this.#wasServing;
		this.#wasServing = status === 200;
		if (!hasStartedServing || this.monitor) return;
		await this.#pendingPoll;
		if (!this.monitor) await this.pollServer();
	}

	async #discoverServer(): Promise<void> {
		const {server, metrics} = this.target;
		try {
			const session = new ServerSession(
				await identifyServer(server, this.options.target.model, true),
				this.placeholderMonitor.session.options,
			);
			await session.refreshServerInfo();
			const monitor = new MetricsMonitor(session, metrics);
			await monitor.sample();
			if (server.signal.aborted) return;
			this.monitor = monitor;
			this.onFound(monitor);
		} catch (error) {
			if (!(error instanceof UserError)) throw error;
			this.lastError = error.problem;
			this.#nextPoll_s = server.clock.now() + this.#retryDelay_s;
			this.#retryDelay_s = Math.min(2 * this.#retryDelay_s, retryDelay_s.max);
		}
	}
}
