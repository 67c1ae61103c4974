/** Lists what a check observed: the server, each tool check, each loop level and each client. */
import {
	formatCount,
	formatDuration,
	formatPercent,
	formatPlural,
	formatTokenRate,
	formatTokens,
} from '../base/format.ts';
import {formatEngineName} from '../render/describe.ts';
import {joinWithDots, statusSymbols} from '../render/symbols.ts';
import type {Result} from '../results/schema.ts';
import type {ClaimId} from '../schema/claims.ts';
import {stepKinds} from '../steps/all-kinds.ts';
import {formatAgentStatus, getAgentDisplayName} from '../steps/compatibility/messages.ts';
import {createObservation, type GateObservation} from '../steps/gate-observation.ts';
import {isBelowExpectedHitRate} from '../steps/loop/cache-claim.ts';
import {findCacheProblemFinding, formatLoopHitRate, getLoopLevelSymbol} from '../steps/loop/level-status.ts';
import type {LoopLevel} from '../steps/loop/schema.ts';
import {isBlockingClient} from './claims/clients.ts';

function listServerObservations(result: Result): GateObservation[] {
	const {server, simulated} = result;
	const contextLengthText =
		server.window === null ? 'not stated' : `${formatTokens(server.window)} tokens (${formatCount(server.window)})`;
	const isExceeded = result.levels.some(level => level.requests_over_window + level.requests_truncated > 0);
	return [
		createObservation('info', 'server', joinWithDots([simulated && 'SIMULATED', formatEngineName(result), server.url])),
		createObservation('info', 'model', joinWithDots([server.model, server.model_detail])),
		isExceeded
			? createObservation('fail', 'window', contextLengthText, 'prompts')
			: createObservation('info', 'window', contextLengthText),
	];
}

function formatLevelMetrics(level: LoopLevel): string {
	const turnsText =
		level.turns_ok < level.turns_requested &&
		`${formatCount(level.turns_ok)} of ${formatCount(level.turns_requested)} turns`;
	if (level.turns_ok === 0) return turnsText || 'no turns';
	const decodeRate = level.decode_tok_s_per_stream;
	return joinWithDots([
		turnsText,
		`TTFT ${formatDuration(level.ttft_mean_s)}`,
		decodeRate === null ? 'decode unknown' : formatTokenRate(decodeRate),
		level.mode === 'warm' &&
			`hits ${formatLoopHitRate(level)} of ${formatPercent(level.prefix_cache_expected_hit_rate)} expected`,
	]);
}

/** Returns the claim that `level` contradicts, if any. */
function findContradictedClaimId(result: Result, level: LoopLevel): ClaimId | null {
	if (level.turns_failed > 0) return 'requests';
	if (level.status === 'truncated' || level.turns_over_window > 0) return 'prompts';
	if (level.status !== 'ok') return 'finished';
	return level.mode === 'warm' && findCacheProblemFinding(result) ? 'cache' : null;
}

const listLoopObservations = (result: Result): GateObservation[] =>
	result.loops.flatMap(({step, levels}) =>
		levels.map(level => {
			const hasMultipleAgentCounts = levels.some(otherLevel => otherLevel.agents !== level.agents);
			const clientPrefix = levels.some(otherLevel => otherLevel.as !== level.as) ? `${level.as} ` : '';
			const name = `${clientPrefix}${level.mode} loop${hasMultipleAgentCounts ? `, ${formatPlural(level.agents, 'agent')}` : ''}`;
			const text = formatLevelMetrics(level);
			const claimId = findContradictedClaimId(result, level);
			if (claimId) return createObservation('fail', name, text, claimId);
			const isHealthy =
				getLoopLevelSymbol(result, {...level, step}) === statusSymbols.ok && !isBelowExpectedHitRate(level);
			return createObservation(isHealthy ? 'pass' : 'warning', name, text);
		}),
	);

const listClientObservations = (result: Result): GateObservation[] =>
	result.compatibility.map(client => {
		const failedStatus = client.status === 'fails' ? 'fail' : 'untested';
		const toleratedStatus = client.status === 'works' ? 'pass' : 'warning';
		const status = isBlockingClient(client, result) ? failedStatus : toleratedStatus;
		const name = getAgentDisplayName(client);
		return createObservation(status, name, formatAgentStatus(client), 'client', client.agent);
	});

export const listObservations = (result: Result): GateObservation[] => [
	...listServerObservations(result),
	...stepKinds.flatMap(kind => kind.buildGateObservations?.(result) ?? []),
	...listLoopObservations(result),
	...listClientObservations(result),
];
