import {getFindingClaimId} from '../schema/finding-codes.ts';
import type {FindingRule} from '../schema/rule.ts';
import {describeServerChange} from '../server/analysis/server-change.ts';
import {buildWatchClaims} from './claims/all-claims.ts';
import {getActiveEvents} from './result/events.ts';
import {createWallClock} from './result/wall-clock.ts';

/** A watch has a finding only while its event is active. Ended events remain in `watch.events`. */
const reportActiveEvents: FindingRule = ({result}) => {
	const activeEvents = getActiveEvents(result.watch);
	const claims = activeEvents.length > 0 ? buildWatchClaims(result) : [];
	const errorEvent = activeEvents.find(({code}) => getFindingClaimId(code) === 'requests');
	// A finding has the sentence of the claim that describes its event, so that a report prints it once.
	return activeEvents.map(event => {
		const {code, severity, message, advice} = event;
		const claim = claims.find(({id, detail}) => (event === errorEvent ? id === 'requests' : detail.endsWith(message)));
		return {code, severity, message: claim?.detail ?? message, advice};
	});
};

const detectServerChange: FindingRule = ({result: {watch, generated}}) => {
	const change = watch?.changes.at(-1);
	if (!watch || !change) return null;
	return {
		code: 'server_changed',
		severity: 'info',
		message: `At ${createWallClock(watch, generated).formatTime(change.t_s)} the server was replaced: ${describeServerChange(change)}.`,
		advice: 'The overall metrics and the findings are of the new server alone.',
	};
};

export const watchRules = [reportActiveEvents, detectServerChange];
