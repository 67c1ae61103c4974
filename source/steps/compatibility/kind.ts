import {statusSymbols} from '../../render/symbols.ts';
import type {StepKind} from '../kind.ts';
import {buildClientClaims} from './claims.ts';
import {formatAgentStatus, getAgentDisplayName} from './messages.ts';
import {buildCompatibilitySections} from './page.ts';
import type {CompatibilityFields, CompatibilityRecords} from './schema.ts';

export const compatibilityKind: StepKind<CompatibilityFields, CompatibilityRecords> = {
	name: 'compatibility',
	createEmptyFields: () => ({compatibility: []}),
	summarize: ({levels, provenance}) => ({
		compatibility: levels.flatMap(level => level.rows.map(row => ({step: provenance.step, ...row}))),
	}),
	listSectionSteps: result => result.compatibility,
	buildSections: buildCompatibilitySections,
	buildClaims: buildClientClaims,

	getProgressLines: ({compatibility}) =>
		compatibility.map(agent => [
			`agent ${agent.step} ${agent.agent}`,
			() => `${getAgentDisplayName(agent)}: ${formatAgentStatus(agent)}`,
		]),
	hidesRequests: true,
	stageName: 'agents',
	getStage({compatibility}, {level}) {
		const agents = compatibility.filter(({step}) => step === level.step);
		if (agents.length === 0) return null;
		const workingCount = agents.filter(agent => agent.status === 'works').length;
		const isAllFailing = agents.every(agent => agent.status === 'fails');
		const status = workingCount === agents.length ? 'ok' : isAllFailing ? 'failed' : 'partial';
		return {status, mark: statusSymbols[status], text: `clients ${workingCount}/${agents.length}`, detail: ''};
	},
};
