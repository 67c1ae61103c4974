import {buildCsvRows, type SavedKind} from '../saved.ts';
import {createLevelScores} from '../shared/comparison/scores.ts';
import {compareTeams, getTeamWorkload} from './compare.ts';
import {isBracketed} from './outcome.ts';
import type {TeamResult} from './schema.ts';

export const teamSaved: SavedKind<TeamResult> = {
	name: 'team',
	purpose: 'Developers at work, each with a coding agent that mostly waits for tools and for them.',
	compare: compareTeams,
	computeScores: ({teams}) =>
		teams.flatMap(team =>
			createLevelScores(
				{
					level: 'team',
					workloadKey: [getTeamWorkload(team), Math.round((team.workload?.context_tokens[1] ?? 0) / 1000)],
				},
				[
					{
						name: 'developers',
						title: 'developers',
						metric: 'developers',
						unit: 'count',
						value: isBracketed(team) ? team.developers : null,
					},
				],
			),
		),
	getCsvRows: ({teams}) => teams.flatMap(team => buildCsvRows('team', team, team.levels)),
	hasOutcomeInRows: true,
};
