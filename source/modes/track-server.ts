import type {ServerHeader} from '../schema/records.ts';
import type {MetricsMonitor} from '../server/monitor.ts';
import {ServerChangeDetector} from '../server/server-change-detector.ts';
import type {RecordSink} from './sampling.ts';

type ServerTrackingOptions = {
	/** The value of `--model`. */
	model: string | undefined;
	record: RecordSink;
	/** Returns the result header fields for the replacement server. */
	onReplaced(monitor: MetricsMonitor): ServerHeader;
};

/** Records the metrics of a server, and of any server that replaces it, until `stop` is called. */
export function trackServer(initialMonitor: MetricsMonitor, {model, record, onReplaced}: ServerTrackingOptions) {
	let currentMonitor: MetricsMonitor | null = null;

	function subscribeToMonitor(nextMonitor: MetricsMonitor | null): void {
		if (currentMonitor) currentMonitor.session.onServerInfoChange = () => {};
		currentMonitor?.subscribe(() => {});
		currentMonitor = nextMonitor;
		if (nextMonitor) nextMonitor.session.onServerInfoChange = server => record({type: 'learned', server});
		nextMonitor?.subscribe(record);
	}

	const changeDetector = new ServerChangeDetector(initialMonitor, model, nextMonitor => {
		if (!currentMonitor) return;
		record({type: 'replaced', t_s: nextMonitor.clock.now(), ...onReplaced(nextMonitor)});
		subscribeToMonitor(nextMonitor);
	});
	subscribeToMonitor(initialMonitor);
	return {changeDetector, stop: () => subscribeToMonitor(null)};
}
