export type PrometheusSeries = {labels: Record<string, string>; value: number};

/** Series by their exact name: `x_total`, `x_created` and `x_bucket` are three entries. */
export type PrometheusMetrics = Map<string, PrometheusSeries[]>;

const namePattern = /[ \t\uFEFF]*([a-zA-Z_:][\w:]*)/y;
const labelsStart = /[ \t]*\{/y;
const labelStart = /[ \t]*([a-zA-Z_]\w*)[ \t]*=[ \t]*"/y;
const labelSeparator = /[ \t]*,|(?=[ \t]*\})/y;
const labelsEnd = /[ \t]*\}/y;
/** The value, then an optional timestamp, then the line's end or an exemplar. */
const valuePattern =
	/[ \t]*([+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|inf(?:inity)?|nan))(?:\s+-?\d[\d.e+]*)?(?:\s*$|\s+#)/iy;

function matchAt(pattern: RegExp, text: string, position: number): RegExpExecArray | null {
	pattern.lastIndex = position;
	return pattern.exec(text);
}

const unescapeLabelValue = (value: string): string =>
	value.includes('\\') ? value.replace(/\\([\\"n])/g, (_, character) => (character === 'n' ? '\n' : character)) : value;

/**
 * Parses the labels after a `{` into `labels`. Returns the position after the `}`, or -1 if the labels are malformed.
 */
function readLabels(line: string, start: number, labels: PrometheusSeries['labels']): number {
	let position = start;
	while (!matchAt(labelsEnd, line, position)) {
		const name = matchAt(labelStart, line, position)?.[1];
		if (name === undefined) return -1;
		let quoteIndex = labelStart.lastIndex;
		while (quoteIndex < line.length && line[quoteIndex] !== '"') quoteIndex += line[quoteIndex] === '\\' ? 2 : 1;
		if (quoteIndex >= line.length || !matchAt(labelSeparator, line, quoteIndex + 1)) return -1;
		labels[name] = unescapeLabelValue(line.slice(labelStart.lastIndex, quoteIndex));
		position = labelSeparator.lastIndex;
	}
	return labelsEnd.lastIndex;
}

/** `lineSuffix` is the part of the line after the metric name. */
function readSeries(lineSuffix: string): PrometheusSeries | null {
	const labels: PrometheusSeries['labels'] = {};
	const position = matchAt(labelsStart, lineSuffix, 0)
		? readLabels(lineSuffix, labelsStart.lastIndex, labels)
		: lineSuffix.search(/^[ \t]/);
	const value = position === -1 ? undefined : matchAt(valuePattern, lineSuffix, position)?.[1];
	if (value === undefined) return null;
	return {labels, value: Number(value.replace(/inf.*/i, 'Infinity'))};
}

/**
 * Parses the Prometheus and OpenMetrics text formats, skipping non-sample lines. If `shouldParse` rejects a metric
 * name, the rest of that line is not parsed.
 */
export function parsePrometheus(text: string, shouldParse: (name: string) => boolean = () => true): PrometheusMetrics {
	const metrics: PrometheusMetrics = new Map();
	for (let start = 0, end = 0; start < text.length; start = end + 1) {
		end = text.indexOf('\n', start);
		if (end === -1) end = text.length;
		const name = matchAt(namePattern, text, start)?.[1];
		const nameEnd = namePattern.lastIndex;
		if (name === undefined || !shouldParse(name)) continue;
		const series = readSeries(text.slice(nameEnd, end));
		if (!series) continue;
		const existingSeries = metrics.get(name);
		if (existingSeries) existingSeries.push(series);
		else metrics.set(name, [series]);
	}
	return metrics;
}
