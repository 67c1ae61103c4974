import {systemClock} from '../base/clock.ts';
import {getErrorMessage} from '../base/errors.ts';
import {clampToRange} from '../base/statistics.ts';
import {sanitizeTerminalText} from '../base/text.ts';
import type {DashboardOptions} from '../ui/dashboard.tsx';
import type {Flags} from './flags.ts';
import {getTextOptions, type Host, shouldShowDashboard} from './host.ts';

export type RunView = {close(): void};

async function openProgressView({getSnapshot}: DashboardOptions, host: Host): Promise<RunView> {
	const {createProgressFormatter} = await import('../report/progress.ts');
	const getNewLines = createProgressFormatter();
	const clock = host.clock ?? systemClock;
	let cancelTimer = () => {};
	let lastErrorMessage = '';
	let minInterval_s = 0.2;
	let maxInterval_s = Number.POSITIVE_INFINITY;

	/** A rendering error must not abort the run: its message is returned once, and the next call retries. */
	function getLinesOrError(): string[] {
		try {
			const currentSnapshot = getSnapshot();
			// A tap updates its snapshot only once per second, and must report a failure while it lasts.
			if (currentSnapshot.live?.tap) [minInterval_s, maxInterval_s] = [1, 3];
			return getNewLines(currentSnapshot);
		} catch (error) {
			const errorMessage = sanitizeTerminalText(
				`Progress could not be shown (${getErrorMessage(error)}). Measuring continues.`,
			);
			if (errorMessage === lastErrorMessage) return [];
			lastErrorMessage = errorMessage;
			return [errorMessage];
		}
	}

	function printProgress(): void {
		const started_s = clock.now();
		const lines = getLinesOrError();
		if (lines.length > 0) host.stdout.write(`${lines.join('\n')}\n`);
		// Aggregating a very large run is slow, so the interval is at least 30 times the rendering time.
		cancelTimer = clock.scheduleTimeout(
			clampToRange((clock.now() - started_s) * 30, minInterval_s, maxInterval_s),
			printProgress,
		);
	}

	printProgress();
	return {
		close() {
			cancelTimer();
			printProgress();
			cancelTimer();
		},
	};
}

/** Opens the view of a run in progress: the dashboard, progress lines, or a no-op view. */
export async function openView(
	flags: Flags,
	host: Host,
	showProgress: boolean,
	dashboardOptions: DashboardOptions,
): Promise<RunView> {
	if (shouldShowDashboard(host, flags)) {
		try {
			return (await import('../ui/dashboard.tsx')).openDashboard(dashboardOptions, getTextOptions(host));
		} catch (error) {
			host.stderr.write(
				`${sanitizeTerminalText(`The dashboard could not be opened (${getErrorMessage(error)}). Measuring continues.`)}\n`,
			);
		}
	}
	return flags.json || !showProgress ? {close() {}} : openProgressView(dashboardOptions, host);
}
