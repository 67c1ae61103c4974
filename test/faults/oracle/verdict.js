// Reads a verdict (`pass`, `unknown`, `warning` or `fail`) from a command's public output.
const verdictsBySymbol = {'✔': 'pass', '?': 'unknown', '⚠': 'warning', '✘': 'fail'};
const errorStatuses = [1, 2, 3];

/**
 * Returns the summary's first line: a check's outcome, the line after the last progress line, or else the first
 * unindented line that starts with a symbol, or else the first line. A headline without a symbol is given the prefix `?`.
 */
export function findHeadline(stdout) {
	const lines = stdout.split('\n').filter(Boolean);
	const progressIndex = lines.findLastIndex(line => /^[\d :-]+:\d\d {2}/.test(line));
	const line =
		lines.find(candidate => /^\W*The check (passed|failed)/.test(candidate))?.trim() ??
		(progressIndex >= 0 && lines.slice(progressIndex).find(candidate => /^[^\s\d]/.test(candidate)));
	if (!line) return /^[✔?⚠✘] .*/mu.exec(stdout)?.[0] ?? (lines[0] && `? ${lines[0]}`);
	return line[0] in verdictsBySymbol ? line : `? ${line}`;
}

/** Output without a headline warns of nothing, unless the exit status is an error. */
export function readVerdict({stdout, status}) {
	return verdictsBySymbol[findHeadline(stdout)?.[0]] ?? (errorStatuses.includes(status) ? 'fail' : 'pass');
}

export const isEveryClaimPassed = claims => claims.every(({status}) => status === 'pass');

/** Returns the disagreements between the headline, the exit status and the claims. */
export function findInconsistencies(output) {
	const isGreen = readVerdict(output) === 'pass';
	const claims = output.result?.claims;
	return [
		...(isGreen && errorStatuses.includes(output.status) ? [`✔ with exit status ${output.status}`] : []),
		...(claims && isGreen !== isEveryClaimPassed(claims) ? ['the headline disagrees with the claims'] : []),
	];
}
