import {commands} from './commands.js';
import {faults} from './faults.js';
import {createRandom} from './random.js';
import {scopes, times} from './triggers.js';

/** Derives a command, a fault, a scope, a time and their parameters from `seed`. */
export function createCombination(seed) {
	const command = createRandom(seed, 'command').pickKey(commands);
	const fault = createRandom(seed, 'fault').pickKey(faults);
	const random = createRandom(seed, 'parameters');
	const {typicalRequestCount} = commands[command];
	return {
		seed,
		command,
		fault,
		variant: random.pickKey(faults[fault].variants),
		scope: random.pickKey(scopes),
		time: random.pickKey(times),
		api: random.pickItem(['chat', 'messages', 'responses']),
		period: random.pickItem([2, 3, 5, 8]),
		onsetIndex: Math.round(typicalRequestCount * random.drawBetween(0.3, 0.7)),
		windowRequests: Math.ceil(typicalRequestCount * random.drawBetween(0.15, 0.3)),
		hasRequirement: command === 'team' || (['check', 'watch'].includes(command) && random.drawFraction() < 0.3),
		hasBaseline: ['compare', 'history'].includes(command) || (command === 'check' && random.drawFraction() < 0.15),
	};
}

export function formatCombination({command, fault, variant, scope, time, api, hasRequirement, hasBaseline}) {
	const faultText =
		fault === 'none' ? fault : `${fault}:${variant} ${scope}${scope === 'one_api' ? `:${api}` : ''} ${time}`;
	return `${command}${hasRequirement ? '+requirement' : ''}${hasBaseline ? '+baseline' : ''} ${faultText}`;
}
