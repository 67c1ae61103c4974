import {systemClock} from '../../base/clock.ts';
import {startSimulator} from '../../simulator/server.ts';
import {runTap} from '../commands/tap.ts';
import type {Flags} from '../flags.ts';
import type {Host} from '../host.ts';
import {runDemoAgents} from './agents.ts';

/** The KV cache fits all agents, so every cache miss is caused by the agent or the chat template. */
const simulatorSettings = {
	model: 'simulated-27b',
	window: 131_072,
	pool_tokens: 262_144,
	prefill_tok_s: 5000,
	decode_tok_s: 200,
	reasoning: true,
	strip_reasoning: true,
};

const notes =
	'Three emulated clients on a simulated server. Claude Code works on one task, the user of pi writes again, and OpenCode changes its mode.';

/** Runs a real tap between three emulated agents and the simulator. */
export async function runTapDemo(flags: Flags, host: Host): Promise<number> {
	const clock = host.clock ?? systemClock;
	const {url, close} = await startSimulator(simulatorSettings, 0, clock);
	try {
		return await runTap({notes, ...flags, url}, host, {
			generateTraffic: (tapUrl, signal) => runDemoAgents(tapUrl, simulatorSettings.model, clock, signal),
		});
	} finally {
		await close();
	}
}
