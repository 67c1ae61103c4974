// Generates docs/findings.md from the table of finding codes.
import {writeFileSync} from 'node:fs';
import {findingDefinitions} from '../source/schema/finding-codes.ts';

const introduction = `<!-- Generated from source/schema/finding-codes.ts by \`npm run docs\`. -->

# Findings

Each entry of a result's \`findings[]\` has a \`code\`, a \`severity\`, a \`message\` with the evidence, and \`advice\` in your
engine's flags. Its \`step\` and \`level\` say where it occurred. A healthy run has no warning or error, and a warning is
raised only once the rest of the run cannot reverse it. The fixes below use vLLM's flags;
[Engines](engines.md#server-flags) has the others.`;

const sectionHeaders = {
	cache: '## Prefix cache\n\nThe first three come from the [cache test](metrics.md#the-cache-test).',
	clients: '## Clients\n\nRaised by a loop with [`as`](scenarios.md#loop).',
	tap: '## Tap\n\nA [tap](tap.md) also raises `requests_failed` and `server_changed`.',
	capacity: '## Capacity and team size\n\nRaised by [capacity searches and team steps](team.md).',
	watch:
		"## Watch\n\nA [watch](watch.md#events)'s finding lasts only as long as its cause; `watch.events` keeps past ones. A watch also raises\n`queueing` and `preemptions`.",
	replicas: '## Replicas\n\nRaised behind a [router](engines.md#replicas).',
	load: '## Load',
	requests: '## Requests',
	model: '## Model output and KV transfer',
};

const formatEntry = ([code, {severities, meaning, fix}]) =>
	`- \`${code}\` (${severities.join('/')}): ${meaning}.${fix === 'None' ? '' : ` **Fix:** ${fix}.`}`;

export function buildFindingsPage() {
	const entriesBySection = Map.groupBy(Object.entries(findingDefinitions), ([, {section}]) => section);
	const sections = [...entriesBySection].map(
		([section, entries]) => `${sectionHeaders[section]}\n\n${entries.map(formatEntry).join('\n')}`,
	);
	return `${[introduction, ...sections].join('\n\n')}\n`;
}

if (import.meta.main) writeFileSync(new URL('../docs/findings.md', import.meta.url), buildFindingsPage());
