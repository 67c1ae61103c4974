import {mergeIntervals} from '../result/metrics-interval.ts';
import type {Detection, DetectionContext, EventCondition, TimeRange} from './event-debouncer.ts';

/**
 * `began_s` is null unless the rule's event is active. Sustaining an event has a lower threshold than starting one
 * (hysteresis).
 */
export type DetectionRule = EventCondition & {
	detect(context: DetectionContext, began_s: number | null): Detection | null;
};

/** Returns all intervals of an event so far. */
export const getEventIntervals = ({timeline}: DetectionContext, {from_s, to_s}: TimeRange, began_s: number | null) =>
	timeline.getIntervalsSince(began_s ?? from_s).filter(interval => interval.from_s < to_s);

export const mergeEventIntervals = (context: DetectionContext, timeRange: TimeRange, began_s: number | null) =>
	mergeIntervals(getEventIntervals(context, timeRange, began_s));
