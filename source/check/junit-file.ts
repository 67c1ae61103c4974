import {existsSync, readFileSync, statSync} from 'node:fs';
import {resolve} from 'node:path';
import {UserError} from '../base/errors.ts';
import {writeOutput} from '../base/files/write.ts';
import type {Result} from '../results/schema.ts';
import type {Gate} from '../schema/gate.ts';
import {junitPrefix, renderJunitReport} from './junit.ts';

type JunitOptions = Partial<Record<'junit' | 'out' | 'baseline', string | undefined>> & {force?: boolean | undefined};

function hasUnrelatedContent(path: string): boolean {
	if (!existsSync(path) || !statSync(path).isFile()) return false;
	try {
		const text = readFileSync(path, 'utf8');
		return text !== '' && !text.startsWith(junitPrefix);
	} catch {
		return true;
	}
}

/** Writes the JUnit report if `--junit` is set. An earlier report is overwritten, so that a CI job can be rerun. */
export function writeJunit(flags: JunitOptions, gate: Gate, result?: Result): void {
	const {junit: path, force} = flags;
	if (path === undefined) return;
	for (const otherFlag of ['out', 'baseline'] as const) {
		if (flags[otherFlag] && resolve(flags[otherFlag]) === resolve(path))
			throw new UserError(`--junit and --${otherFlag} both name ${path}. Give --junit a file of its own.`);
	}
	if (!force && hasUnrelatedContent(path))
		throw new UserError(`${path} is not a report of turnscope. Choose another --junit, or replace it with --force.`);
	writeOutput(path, renderJunitReport(gate, result), {force: true, flag: '--junit'});
}
