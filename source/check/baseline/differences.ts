/** Sorts the differences between a check and its baseline by aspect: model, speed, clients, server and workload. */
import {compareResults} from '../../compare/compare.ts';
import {formatConfigurationChanges} from '../../compare/report/setting-labels.ts';
import {tallyResponses} from '../../results/findings/responses.ts';
import type {Result} from '../../results/schema.ts';
import type {Drift} from '../../schema/drift.ts';
import {findStepKind} from '../../steps/all-kinds.ts';
import {getAgentDisplayName} from '../../steps/compatibility/messages.ts';
import {findIntentionalChanges} from '../../steps/shared/comparison/configuration-diff.ts';
import {isSpeed} from '../../steps/shared/comparison/scores.ts';
import type {ComparisonRow, ConfigurationChange} from '../../steps/shared/comparison/types.ts';

export type BaselineDifferences = {
	modelChanges: string[];
	speedRows: ComparisonRow[];
	clientRows: ComparisonRow[];
	/** Counts and ratios other than the clients': server limits, tool checks, cache hits and failures. */
	outcomeRows: ComparisonRow[];
	drift: Drift | null;
	/** Changed settings of the server that no row reports. */
	serverChanges: string[];
	workloadChanges: string[];
	/** Parts of the workload that could not be compared, except steps that are newer than the baseline. */
	unmatchedScopes: string[];
};

export type Sensitivity = {
	/** The smallest relevant change of a speed, in percent. */
	threshold: number;
	/** A longer maximum latency counts as a regression only if it grew by at least this much. */
	minTailIncrease_s: number;
};

const settingNamesByAspect = {
	model: ['model', 'model_detail', 'simulated'],
	workload: ['scenario', 'seed', 'extra_body'],
	/** The comparison has a row for each server limit. The version of turnscope is not a property of the server. */
	omitted: ['window', 'pool_tokens', 'slots', 'prefix_caching', 'turnscope', 'node'],
};

function classifySetting({name}: ConfigurationChange): string {
	if (name.includes('.') && findStepKind(name.split('.')[0] ?? '')) return 'workload';
	return Object.entries(settingNamesByAspect).find(([, names]) => names.includes(name))?.[0] ?? 'server';
}

/** Each API may report its own alias, so names are compared per API. A name that equals `server.model` adds nothing. */
function listResponseModelChanges(baseline: Result, result: Result): string[] {
	const getNamesByApi = (run: Result) =>
		new Map(tallyResponses(run).models.map(({api, reported}) => [api, reported.map(({name}) => name)]));
	const baselineNamesByApi = getNamesByApi(baseline);
	const changes = [...getNamesByApi(result)].flatMap(([api, names]) => {
		const baselineNames = baselineNamesByApi.get(api);
		if (!baselineNames || names.every(name => baselineNames.includes(name))) return [];
		const [before, after] = [baselineNames.join(', '), names.join(', ')];
		return before === baseline.server.model && after === result.server.model
			? []
			: `in responses: ${before} → ${after}`;
	});
	return [...new Set(changes)];
}

export function findDifferences(baseline: Result, result: Result, sensitivity: Sensitivity): BaselineDifferences {
	const namedResults = [
		{name: 'the baseline', result: baseline},
		{name: 'this check', result},
	];
	const {rows, drift, files} = compareResults(namedResults, sensitivity);
	const changes = findIntentionalChanges(baseline, result);
	const changesByAspect = Map.groupBy(changes, classifySetting);
	const formatChanges = (aspect: string) => formatConfigurationChanges(changesByAspect.get(aspect) ?? []);

	// `--as` tests a client at full size, so its checks are not comparable with those at reduced size.
	const areClientsComparable = !changes.some(({name}) => name.endsWith('.as'));
	const clientNames = result.compatibility.map(getAgentDisplayName);
	const isBriefDelay = ({unit, interval, before, after}: ComparisonRow) =>
		unit === 's' && !interval && Math.abs((after ?? 0) - (before ?? 0)) < sensitivity.minTailIncrease_s;
	const countRows = rows.filter(row => !isSpeed(row));
	const newKinds = result.scenario.steps
		.map(({kind}) => kind)
		.filter(kind => !baseline.scenario.steps.some(step => step.kind === kind));
	return {
		modelChanges: [
			...formatChanges('model').map(change => change.replace(/^model:? /, '')),
			...listResponseModelChanges(baseline, result),
		],
		speedRows: rows.filter(row => isSpeed(row) && !isBriefDelay(row)),
		clientRows: areClientsComparable ? countRows.filter(row => clientNames.includes(row.scope)) : [],
		outcomeRows: countRows.filter(row => !clientNames.includes(row.scope)),
		drift,
		serverChanges: formatChanges('server'),
		workloadChanges: formatChanges('workload'),
		unmatchedScopes: files
			.flatMap(file => file.unmatched)
			.flatMap(({scope, in_neither}) => (in_neither || newKinds.some(kind => scope.startsWith(kind)) ? [] : scope)),
	};
}
