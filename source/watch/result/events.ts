import {formatPlural} from '../../base/format.ts';
import type {FindingCode} from '../../schema/finding-codes.ts';
import type {RecordedEvent, ServerChange, Watch} from '../../schema/watch.ts';
import {describeServerChange} from '../../server/analysis/server-change.ts';

type EventKind = Pick<RecordedEvent, 'title' | 'severity'> & {
	/** Noun used in event counts. Combined with `of`, it gives text such as `2 periods of eviction`. */
	noun: string;
	of?: string;
	/** Label of the event on a chart. */
	chartLabel: string | null;
};

const eventKinds = {
	server_unreachable: {title: 'Outage', severity: 'error', noun: 'outage', chartLabel: 'outage'},
	server_stalled: {title: 'Stall', severity: 'error', noun: 'stall', chartLabel: 'stall'},
	requests_failed: {title: 'Errors', severity: 'error', noun: 'period', of: 'errors', chartLabel: 'errors'},
	requirement_missed: {title: 'Alert', severity: 'error', noun: 'alert', chartLabel: 'alert'},
	requirement_unmeasured: {title: 'Not measured', severity: 'error', noun: 'unmeasured requirement', chartLabel: null},
	requests_rejected: {
		title: 'Rejections',
		severity: 'warning',
		noun: 'period',
		of: 'rejections',
		chartLabel: 'rejections',
	},
	metrics_unreadable: {
		title: 'No metrics',
		severity: 'warning',
		noun: 'period',
		of: 'unreadable metrics',
		chartLabel: 'no metrics',
	},
	queueing: {title: 'Overload', severity: 'warning', noun: 'overload', chartLabel: 'overload'},
	cache_eviction: {title: 'Eviction', severity: 'warning', noun: 'period', of: 'eviction', chartLabel: 'eviction'},
	preemptions: {title: 'Preemption', severity: 'warning', noun: 'period', of: 'preemption', chartLabel: 'preemption'},
	low_hits: {
		title: 'Low hit rate',
		severity: 'warning',
		noun: 'period',
		of: 'low hit rate',
		chartLabel: 'low hit rate',
	},
	server_slowdown: {title: 'Slowdown', severity: 'warning', noun: 'slowdown', chartLabel: 'slowdown'},
	server_restarted: {title: 'Restart', severity: 'warning', noun: 'restart', chartLabel: 'restart'},
	server_changed: {title: 'Swap', severity: 'info', noun: 'swap', chartLabel: 'swap'},
	watch_paused: {title: 'Pause', severity: 'info', noun: 'pause', chartLabel: 'pause'},
	clock_changed: {title: 'Clock', severity: 'info', noun: 'clock change', chartLabel: null},
} satisfies Partial<Record<RecordedEvent['code'], EventKind>>;
export type EventCode = keyof typeof eventKinds;

const eventCodes = Object.keys(eventKinds);

/** Undefined for an unknown code, which a file from a later version may contain. */
const getEventKind = ({code}: RecordedEvent): EventKind | undefined =>
	eventCodes.includes(code) ? eventKinds[code as EventCode] : undefined;

export type EventText = Pick<RecordedEvent, 'message' | 'advice'>;

/** Creates an active event that starts at `began_s`. */
export function createEvent(id: number, code: EventCode, began_s: number, eventText: EventText): RecordedEvent {
	const {title, severity} = eventKinds[code];
	return {id, code, title, severity, began_s, last_seen_s: began_s, ended_s: null, ...eventText};
}

export const restartEventText: EventText = {
	message: 'The server restarted, with an empty cache.',
	advice: "If that was not intended, look in the server's log for a crash, such as running out of memory.",
};

export const formatServerChangeText = (change: Pick<ServerChange, 'from' | 'to'>): EventText => ({
	message: `The server was replaced: ${describeServerChange(change)}.`,
	advice: '',
});

/** Merges each outage into the restart or server change that ended it, because users see both as one incident. */
export function mergeOutagesIntoRestarts(events: RecordedEvent[]): RecordedEvent[] {
	const outagesByEndTime = new Map(
		events.filter(({code}) => code === 'server_unreachable').map(outage => [outage.ended_s, outage]),
	);
	const findPrecedingOutage = ({code, began_s}: RecordedEvent) =>
		code === 'server_restarted' || code === 'server_changed' ? outagesByEndTime.get(began_s) : undefined;
	const mergedOutages = new Set(events.map(findPrecedingOutage));
	return events
		.filter(event => !mergedOutages.has(event))
		.map(event => ({...event, began_s: findPrecedingOutage(event)?.began_s ?? event.began_s}));
}

/** The events without a finding code are instantaneous, so they are never active. */
type ActiveEvent = NonNullable<Watch['events']>[number] & {code: FindingCode};

/** Lower for more severe events, and for causes than for their symptoms. */
export const getEventRank = ({code}: RecordedEvent): number => eventCodes.indexOf(code);

/** Returns the active events by descending severity, with causes before their symptoms. */
export const getActiveEvents = (watch: Watch | null): ActiveEvent[] =>
	(watch?.events ?? [])
		.filter((event): event is ActiveEvent => event.ended_s === null)
		.sort((a, b) => getEventRank(a) - getEventRank(b));

export const getChartLabel = (event: RecordedEvent): string | null => getEventKind(event)?.chartLabel ?? null;

/** Formats counts such as `2 overloads, 1 restart`, in order of first occurrence. */
export const formatEventCounts = (events: RecordedEvent[]): string =>
	[...Map.groupBy(events, getEventKind)]
		.map(([kind, {length}]) => formatPlural(length, kind?.noun ?? 'other event') + (kind?.of ? ` of ${kind.of}` : ''))
		.join(', ');
