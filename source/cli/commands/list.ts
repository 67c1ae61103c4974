import {parse} from 'yaml';
import {UserError} from '../../base/errors.ts';
import {formatSuggestion} from '../../base/suggest.ts';
import {builtInScenarios} from '../../scenario/built-in.ts';
import type {Scenario} from '../../scenario/schema.ts';
import {exitStatus} from '../exit-status.ts';
import type {Flags} from '../flags.ts';
import type {Host} from '../host.ts';

const toJson = (value: unknown) => `${JSON.stringify(value, null, 2)}\n`;

const usageHints = `Run one:           turnscope run NAME --url HOST:PORT
Copy one to edit:  turnscope list NAME > mine.yaml
To size a server for people, run team. To see if a client works, use check.`;

function formatScenarioList(json: boolean): string {
	const scenarios = [...builtInScenarios.values()].map(text => parse(text) as Scenario);
	if (json) return toJson(scenarios.map(({name, description}) => ({name, description})));
	const width = Math.max(...scenarios.map(({name}) => name.length));
	const rows = scenarios.map(({name, description}) => `${name.padEnd(width)}  ${description}\n`);
	return `${rows.join('')}\n${usageHints}\n`;
}

function formatScenarioFile(name: string, json: boolean): string {
	const text = builtInScenarios.get(name.toLowerCase());
	if (text) return json ? toJson(parse(text)) : text;
	const hint = formatSuggestion(name, [...builtInScenarios.keys()]);
	throw new UserError(`There is no built-in scenario "${name}".${hint || ' See turnscope list.'}`);
}

export default async function runListCommand([name]: string[], {json = false}: Flags, host: Host): Promise<number> {
	host.stdout.write(name === undefined ? formatScenarioList(json) : formatScenarioFile(name, json));
	return exitStatus.done;
}
