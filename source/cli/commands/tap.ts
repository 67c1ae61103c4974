import {once} from 'node:events';
import {agentNames} from '../../agents/names.ts';
import {getErrorMessage, UserError} from '../../base/errors.ts';
import {getSignalExitStatus} from '../../base/signals.ts';
import {sanitizeTerminalText} from '../../base/text.ts';
import type {InitialServerInfo} from '../../modes/messages.ts';
import {wrapText} from '../../render/terminal/lines.ts';
import {type RunHandle, startRun} from '../../run/start-run.ts';
import type {RunOutcome} from '../../schema/records.ts';
import {exitStatus, exitStatusByErrorKind} from '../exit-status.ts';
import type {Flags} from '../flags.ts';
import {type Host, shouldShowDashboard} from '../host.ts';
import {getListenEndpoints, type ListeningTap, startListening} from '../listen.ts';
import {buildRunOptions} from '../run-options.ts';
import {lowerUiPriority} from '../thread-priority.ts';
import {openView, type RunView} from '../view.ts';

export type TapClientOptions = {
	/** Command line of a program that inherits the terminal. The tap stops when it exits. */
	command?: string[];
	/**
	 * Sends requests to the tap's `url` while the dashboard is shown. The tap stops when it settles; `signal` aborts if
	 * the tap stops first.
	 */
	generateTraffic?(url: string, signal: AbortSignal): Promise<unknown>;
};

/** Model name for an unconfigured agent when the server reports none. mlx-lm would try to download any other name. */
const fallbackModel = 'default_model';

const completeEnding: RunOutcome = {status: 'complete', reason: null};

/** The instruction printed once the tap is listening. Empty for the demo, which runs its own agents. */
function formatUsageHint({command = [], generateTraffic}: TapClientOptions, {out = 'results'}: Flags): string {
	if (command.length > 0) return ` Follow it in another terminal with turnscope show ${out}.`;
	return generateTraffic ? '' : ' Give that address to the client.';
}

/**
 * Manages a tap from listening to the final summary. Forwarding continues until the tap is stopped, even if measurement
 * or the UI fails.
 */
class TapCommand {
	readonly #endController = new AbortController();
	#ending = completeEnding;
	#status: number | null = null;
	#forwardSignal: ((signal: NodeJS.Signals) => void) | null = null;
	/** Non-null while the dashboard or an agent process owns the terminal. */
	#bufferedNotices: string[] | null = null;

	constructor(
		readonly flags: Flags,
		readonly host: Host,
	) {}

	async run({command = [], generateTraffic}: TapClientOptions): Promise<number> {
		const {flags, host} = this;
		const endpoints = getListenEndpoints(flags, command.length > 0 || generateTraffic !== undefined);
		const options = buildRunOptions({type: 'tap', url: '', showsText: false}, flags, host);
		const tap = await startListening(endpoints, options.target, host, error =>
			this.#printNotice(`The proxy had an error (${getErrorMessage(error)}).`),
		);
		const live = options.live && command.length === 0;
		const job = {
			type: 'tap',
			url: tap.url,
			showsText: live && (tap.isLoopback || Boolean(flags['show-text'])),
		} as const;
		const reportInterval_s = live && shouldShowDashboard(host, flags) ? undefined : 1;
		const target = {...options.target, server: tap.server};
		const tapRequestCount = once(this.#endController.signal, 'abort').then(tap.close);
		const run = startRun(
			{...options, job, live, target, reportInterval_s},
			{
				clock: host.clock,
				capturePort: tap.capturePort,
				tapRequestCount,
				onNotice: text => this.#printNotice(text),
			},
		);
		host.onSignal(this.#onSignal);
		const removeCrashHandler = host.onCrash(run.fail);
		try {
			const initialServerInfo = await Promise.race([run.tapReady, run.done.then(() => null)]);
			this.#announceAddress(tap, initialServerInfo, {command, generateTraffic});
			void run.measuringEnded.then(this.#onMeasuringEnded);
			if (command.length > 0) await this.#serveAgent(command, tap, initialServerInfo);
			else await this.#serveWithView(run, tap, generateTraffic);
		} catch (error) {
			if (error instanceof UserError) run.reject(error);
			else run.fail(error);
		} finally {
			this.#endTap(completeEnding);
			await tapRequestCount;
			run.stop(this.#ending);
		}
		return this.#reportOutcome(run).finally(removeCrashHandler);
	}

	async #reportOutcome(run: RunHandle): Promise<number> {
		const {flags, host} = this;
		const [{saved, fault}, {printOutcome}] = await Promise.all([run.done, import('../outcome.ts')]);
		if (saved) await printOutcome(saved, flags, host);
		if (this.#status !== null) return this.#status;
		if (fault) return exitStatusByErrorKind[fault];
		return saved?.path === null ? exitStatus.failed : exitStatus.done;
	}

	/** With --json, stdout is reserved for the result, so the URL goes to stderr. */
	#announceAddress(
		{url, server, isLoopback}: ListeningTap,
		initialServerInfo: InitialServerInfo | null,
		clientOptions: TapClientOptions,
	): void {
		const {flags, host} = this;
		if (!host.stdout.isTTY) host[flags.json ? 'stderr' : 'stdout'].write(`${url}\n`);
		const remoteAccessHint = isLoopback ? '' : ` Other machines reach it on the same port of this one.`;
		this.#printNotice(
			`The tap at ${url} forwards to ${server.displayUrl}.${remoteAccessHint}${formatUsageHint(clientOptions, flags)}`,
		);
		if (initialServerInfo?.errorMessage)
			this.#printNotice(`${initialServerInfo.errorMessage} The tap still forwards requests, and keeps retrying.`);
	}

	async #serveAgent(
		command: string[],
		{url, server}: ListeningTap,
		initialServerInfo: InitialServerInfo | null,
	): Promise<void> {
		const [{prepareLaunch}, {apiKeyVariable}, {startAgent}] = await Promise.all([
			import('../../agents/launch.ts'),
			import('../../agents/endpoint-config.ts'),
			import('../../tap/agent-process.ts'),
		]);
		if (this.#endController.signal.aborted) return;
		const {environment: env} = this.host;
		const model = this.flags.model ?? initialServerInfo?.model ?? fallbackModel;
		const contextLength = initialServerInfo?.contextLength ?? null;
		const launch = prepareLaunch(command, {
			url,
			model,
			window: contextLength,
			serverUrl: server.origin + server.root,
			env,
			cwd: process.cwd(),
		});
		if (launch.agent && !launch.isConfigured) {
			const apiKeyHint = env[apiKeyVariable] ? '' : ` If the server needs a key, put it in ${apiKeyVariable}.`;
			this.#printNotice(
				`${agentNames[launch.agent.id]} is not configured for this server, so it will use the model "${model}". To use another, add --model NAME.${apiKeyHint}`,
			);
		}
		if (launch.withheldVariables.length > 0 && !env[apiKeyVariable]) {
			const names = launch.withheldVariables.join(', ');
			this.#printNotice(
				`Withheld from the command, as not set for this server: ${names}. If the server needs a key, set ${apiKeyVariable}.`,
			);
		}
		await this.#withBufferedNotices(true, async () => {
			const agent = startAgent(launch);
			this.#forwardSignal = agent.forwardSignal;
			this.#status = await agent.exited;
		});
	}

	#serveWithView(run: RunHandle, {url}: ListeningTap, work: TapClientOptions['generateTraffic']): Promise<void> {
		const {flags, host} = this;
		const {signal} = this.#endController;
		return this.#withBufferedNotices(shouldShowDashboard(host, flags), async () => {
			let view: RunView | undefined;
			try {
				view = await openView(flags, host, true, {
					getSnapshot: run.getSnapshot,
					onQuit: () => this.#endTap(completeEnding),
					onInterrupt: () => this.#onSignal('SIGINT'),
				});
			} catch (error) {
				this.#printNotice(`The display failed (${getErrorMessage(error)}). The tap continues.`);
			}
			if (!host.clock) lowerUiPriority();
			try {
				if (!signal.aborted) await Promise.race([once(signal, 'abort'), ...(work ? [work(url, signal)] : [])]);
			} finally {
				view?.close();
			}
		});
	}

	async #withBufferedNotices(shouldBuffer: boolean, runAction: () => Promise<void>): Promise<void> {
		const bufferedNotices: string[] = [];
		if (shouldBuffer) this.#bufferedNotices = bufferedNotices;
		try {
			await runAction();
		} finally {
			this.#bufferedNotices = null;
			for (const text of bufferedNotices) this.#printNotice(text);
		}
	}

	#printNotice(text: string): void {
		const {stderr} = this.host;
		const lines = stderr.columns ? wrapText(sanitizeTerminalText(text), stderr.columns) : [sanitizeTerminalText(text)];
		if (!this.#bufferedNotices) stderr.write(`${lines.join('\n')}\n`);
		else if (!this.#bufferedNotices.includes(text)) this.#bufferedNotices.push(text);
	}

	#onMeasuringEnded = (): void => {
		if (!this.#endController.signal.aborted)
			this.#printNotice('Measuring has stopped after an error. The tap continues to forward.');
	};

	#onSignal = (signal: NodeJS.Signals): void => {
		// A script may read the URL and close the pipe while its agents still use the tap.
		if (signal === 'SIGPIPE') return;
		if (this.#forwardSignal) this.#forwardSignal(signal);
		else if (!this.#endController.signal.aborted) {
			this.#status = getSignalExitStatus(signal);
			this.#endTap({status: 'interrupted', reason: signal === 'SIGINT' ? 'Ctrl-C' : signal});
		}
	};

	#endTap(ending: RunOutcome): void {
		if (!this.#endController.signal.aborted) this.#ending = ending;
		this.#endController.abort();
	}
}

/** Runs a tap, prints its summary and resolves to the exit status. */
export function runTap(flags: Flags, host: Host, clientOptions: TapClientOptions): Promise<number> {
	// Standard output belongs to the wrapped command, unless --json asks for the result there.
	const isStdoutReserved = Boolean(clientOptions.command?.length) && !flags.json;
	return new TapCommand(flags, isStdoutReserved ? {...host, stdout: host.stderr} : host).run(clientOptions);
}

export default (command: string[], flags: Flags, host: Host): Promise<number> => runTap(flags, host, {command});
