import {formatPlural} from '../../base/format.ts';
import {stripTrailingPeriod} from '../../base/text.ts';
import {type Claim, type ClaimId, createClaim} from '../../schema/claims.ts';
import {getFindingClaimId} from '../../schema/finding-codes.ts';
import type {RecordedEvent} from '../../schema/watch.ts';
import {getEventRank} from '../result/events.ts';
import type {ClaimScope} from './scope.ts';

/** An event stays active for a while in case it recurs. From this age, its last detection is shown as its end. */
const staleEventAge_s = 15;

const isPause = ({code}: RecordedEvent) => code === 'watch_paused';

const getContradictedClaimId = (event: RecordedEvent): ClaimId | null =>
	event.severity === 'info' && !isPause(event) ? null : getFindingClaimId(event.code);

function formatEventTime({began_s, last_seen_s, ended_s}: RecordedEvent, {watch, wallClock}: ClaimScope): string {
	const startText = wallClock.formatTime(began_s);
	if (ended_s === null && watch.duration_s - last_seen_s < staleEventAge_s) return `since ${startText}`;
	const endText = wallClock.formatTime(ended_s ?? last_seen_s, began_s);
	return startText.endsWith(endText) ? `at ${startText}` : `from ${startText} to ${endText}`;
}

/**
 * Returns `claim` as lowered by the events that contradict it, or null if there are none. The sentence describes an
 * active event before an ended one, then the most severe, then the latest.
 */
export function buildEventClaim(scope: ClaimScope, claim: Claim): Claim | null {
	const events = scope.events.filter(event => getContradictedClaimId(event) === claim.id);
	const isActive = ({ended_s}: RecordedEvent) => scope.isLive && ended_s === null;
	const [event] = events
		.toReversed()
		.sort((a, b) => Number(isActive(b)) - Number(isActive(a)) || getEventRank(a) - getEventRank(b));
	if (!event) return null;
	// While the watch runs, an event that has ended must not outrank an active one.
	const status = event.severity === 'error' && (isActive(event) || !scope.isLive) ? 'fail' : 'warning';
	// The counters cover all events of the period.
	if (claim.id === 'requests' && claim.observed > 0) {
		const lastSeenText = scope.wallClock.formatTime(Math.max(...events.map(({last_seen_s}) => last_seen_s)));
		return {...claim, status, detail: `${stripTrailingPeriod(claim.detail)}, most recently at ${lastSeenText}.`};
	}
	const timeText = `${event.title} ${formatEventTime(event, scope)}`;
	const othersText = events.length > 1 ? ` (and ${formatPlural(events.length - 1, 'other event')})` : '';
	return createClaim(claim.id, status, `${timeText}${othersText}: ${event.message}`, {
		observed: events.length,
		total: Math.max(events.length, claim.total),
		fix: event.advice,
	});
}
