import type {Result} from '../results/schema.ts';
import type {Server} from '../schema/server.ts';
import {kvCacheCapacityTolerance} from '../steps/shared/comparison/configuration-diff.ts';
import {createOutcomeEntry, createRowLocation} from '../steps/shared/comparison/entries.ts';
import type {ComparisonEntry, ComparisonRow} from '../steps/shared/comparison/types.ts';

const isWithinTolerance = (first: number, second: number, tolerance: number) =>
	Math.abs(first - second) <= tolerance * Math.max(first, second);

/** Some engines cap the context length at the KV cache capacity, so it varies with that capacity. */
const isContextLimitedByKvCache = ({window, pool_tokens}: Server) =>
	window !== null && pool_tokens !== null && isWithinTolerance(window, pool_tokens, 0.01);

type ServerLimit = Pick<ComparisonRow, 'metric' | 'unit'> & {
	getValue: (server: Server) => number | null;
	tolerance: number;
};

const getServerLimits = (servers: Server[]): ServerLimit[] => [
	{
		metric: 'window',
		unit: 'count',
		getValue: server => server.window,
		tolerance: servers.every(isContextLimitedByKvCache) ? kvCacheCapacityTolerance : 0,
	},
	{metric: 'KV pool', unit: 'count', getValue: server => server.pool_tokens, tolerance: kvCacheCapacityTolerance},
	{metric: 'slots', unit: 'count', getValue: server => server.slots, tolerance: 0},
	{
		metric: 'prefix cache',
		unit: 'switch',
		getValue: ({prefix_caching}) => (prefix_caching === null ? null : Number(prefix_caching)),
		tolerance: 0,
	},
];

/** Creates a row for each changed server limit. A limit unknown in the baseline cannot have regressed. */
export const compareLimits = (baseline: Result, candidate: Result): ComparisonEntry[] =>
	getServerLimits([baseline.server, candidate.server]).flatMap(({getValue, tolerance, ...heading}) => {
		const before = getValue(baseline.server);
		const after = getValue(candidate.server);
		if (before === null || before === after) return [];
		const row = {...createRowLocation('server'), ...heading, before, after, stated: true};
		if (after === null)
			return [createOutcomeEntry({...row, verdict: 'inconclusive', note: 'the server no longer states it'})];
		if (isWithinTolerance(before, after, tolerance)) return [createOutcomeEntry({...row, verdict: 'same'})];
		return [createOutcomeEntry({...row, verdict: after < before ? 'worse' : 'better'})];
	});
