import type {BaseResult} from '../../schema/base-result.ts';
import type {RecordedEvent, Watch} from '../../schema/watch.ts';
import {mergeOutagesIntoRestarts} from '../result/events.ts';
import {createWallClock, type WallClock} from '../result/wall-clock.ts';

/** View model of a watch. `events` are sorted oldest first. */
export type WatchViewModel = {result: BaseResult; watch: Watch; wallClock: WallClock; events: RecordedEvent[]};

export const buildWatchViewModel = (result: BaseResult, watch: Watch): WatchViewModel => ({
	result,
	watch,
	wallClock: createWallClock(watch, result.generated),
	events: mergeOutagesIntoRestarts(watch.events ?? []),
});
