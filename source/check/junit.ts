import {UserError} from '../base/errors.ts';
import {escapeHtml} from '../report/exports/escape-html.ts';
import type {Result} from '../results/schema.ts';
import type {Gate, GateLine} from '../schema/gate.ts';
import {listAgentFixes} from '../steps/compatibility/messages.ts';
import {evaluateCheck} from './gate.ts';

/** Prefix of every report; distinguishes a previous report from a file that must not be overwritten. */
export const junitPrefix = '<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="turnscope"';

/** XML cannot represent U+FFFE, U+FFFF or an unpaired surrogate. */
const escapeXml = (text: string) => escapeHtml(text).replace(/[\uFFFE\uFFFF\p{Surrogate}]/gu, '\uFFFD');

function renderTestCase({name, status, text, reason}: GateLine): string {
	const body =
		reason === null
			? `<system-out>${status === 'warning' ? 'Warning: ' : ''}${escapeXml(text)}</system-out>`
			: `<failure type="${status}" message="${escapeXml(reason)}">${escapeXml(text)}</failure>`;
	return `\t\t<testcase classname="turnscope.check" name="${escapeXml(name)}">${body}</testcase>`;
}

/** CI systems merge test cases with the same name, so repeated names are numbered. */
const deduplicateNames = (lines: GateLine[]): GateLine[] =>
	lines.map((line, index) => {
		const duplicateCount = lines.slice(0, index).filter(({name}) => name === line.name).length;
		return duplicateCount === 0 ? line : {...line, name: `${line.name} (${duplicateCount + 1})`};
	});

/** `result` is undefined for a check that produced no result. */
export function renderJunitReport({pass, verdict, lines}: Gate, result?: Result): string {
	const failureCount = lines.filter(line => line.reason !== null).length;
	const countAttributes = `tests="${lines.length}" failures="${failureCount}" errors="0" time="${(result?.duration_s ?? 0).toFixed(3)}"`;
	const findings = (result?.findings ?? []).map(
		({severity, code, message, advice}) => `${severity} (${code}): ${message} ${advice}`,
	);
	const fixes = result ? listAgentFixes(result).map(fix => fix.text) : [];
	return `${junitPrefix} ${countAttributes}>
	<testsuite name="turnscope check" ${countAttributes} skipped="0">
		<properties>
			<property name="pass" value="${pass}"/>
			<property name="verdict" value="${escapeXml(verdict)}"/>
		</properties>
${deduplicateNames(lines).map(renderTestCase).join('\n')}
		<system-out>${[verdict, ...fixes, ...findings].map(escapeXml).join('\n')}</system-out>
	</testsuite>
</testsuites>
`;
}

export default function exportJunit(result: Result): string {
	// `gate` is null in the journal of a check and in a check saved by version 0.1.0.
	if (!result.gate && result.scenario.name !== 'quick')
		throw new UserError('The junit format is for a result of turnscope check, and this is none. Try --format md.');
	return renderJunitReport(result.gate ?? evaluateCheck(result).gate, result);
}
