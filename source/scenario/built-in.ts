import agents from '../../scenarios/agents.yaml?raw';
import capacity from '../../scenarios/capacity.yaml?raw';
import heavyProfile from '../../scenarios/heavy.csv?raw';
import heavy from '../../scenarios/heavy.yaml?raw';
import integrity from '../../scenarios/integrity.yaml?raw';
import kvTransfer from '../../scenarios/kv-transfer.yaml?raw';
import matrix from '../../scenarios/matrix.yaml?raw';
import needle from '../../scenarios/needle.yaml?raw';
import quick from '../../scenarios/quick.yaml?raw';
import sweep from '../../scenarios/sweep.yaml?raw';
import team from '../../scenarios/team.yaml?raw';
import tools from '../../scenarios/tools.yaml?raw';
import typicalProfile from '../../scenarios/typical.csv?raw';
import typical from '../../scenarios/typical.yaml?raw';

/** The files in scenarios/, embedded so that the bundle works as a standalone file. */
export const builtInScenarios = new Map([
	['agents', agents],
	['quick', quick],
	['tools', tools],
	['capacity', capacity],
	['team', team],
	['typical', typical],
	['heavy', heavy],
	['matrix', matrix],
	['integrity', integrity],
	['needle', needle],
	['sweep', sweep],
	['kv-transfer', kvTransfer],
]);

export const builtInProfiles = new Map([
	['typical.csv', typicalProfile],
	['heavy.csv', heavyProfile],
]);
