import {formatCount} from '../../base/format.ts';
import type {StepWorkload} from '../workload.ts';
import {CalibrationError, PromptTooLongError} from './load/unmeasured.ts';
import {prepareTeam} from './prepare.ts';
import {TeamProgress} from './progress.ts';
import type {TeamParams, TeamRecords} from './schema.ts';
import {TeamCapacitySearch} from './search.ts';
import {type TeamStep, teamSettings} from './settings.ts';

const createInitialParams = ({developers, max_developers, slo}: TeamStep): TeamParams => ({
	searched: developers === 'auto',
	finished: false,
	max_developers,
	slo,
	server_s: null,
	expected_s: null,
	workload: null,
	obstacle: null,
	cacheTest: null,
	calibration: null,
	predicted: null,
});

export const teamWorkload: StepWorkload<typeof teamSettings.schema, TeamRecords> = {
	...teamSettings,

	plan: step => ({levels: [], params: createInitialParams(step)}),

	async run(step, context) {
		const progress = new TeamProgress(context, createInitialParams(step));
		let stopReason: string | null = null;
		try {
			const prepared = await prepareTeam(step, context, changes => progress.updateParams(changes));
			await new TeamCapacitySearch(step, context, prepared, progress).run();
		} catch (error) {
			if (error instanceof PromptTooLongError)
				stopReason = `the server rejected a prompt of ${formatCount(error.tokens)} tokens, though it had accepted longer ones`;
			else if (error instanceof CalibrationError) stopReason = error.message || null;
			else throw error;
		}
		progress.finish({obstacle: stopReason, finished: !context.signal.aborted && stopReason === null});
	},
};
