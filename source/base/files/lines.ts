import {getHeapStatistics} from 'node:v8';
import {UserError} from '../errors.ts';
import {formatCount} from '../format.ts';
import {formatEnvAssignment} from '../platform.ts';
import {readTextChunks} from './read.ts';

const mebibyte = 2 ** 20;

/** The remaining heap is reserved for processing the loaded data. */
const maxHeapUsageRatio = 0.8;

/** Throws a `UserError` near the heap limit, because heap exhaustion would abort the process with a stack dump. */
function checkMemory(path: string): void {
	const {used_heap_size: usedBytes, heap_size_limit: limitBytes} = getHeapStatistics();
	if (usedBytes < limitBytes * maxHeapUsageRatio) return;
	const limit_mib = Math.round(limitBytes / mebibyte);
	throw new UserError(
		`${path} does not fit in the ${formatCount(limit_mib)} MiB of memory that Node allows. ` +
			`Allow more with ${formatEnvAssignment('NODE_OPTIONS', `--max-old-space-size=${2 * limit_mib}`)}.`,
	);
}

/** Streams the lines of a file of any size in batches. Throws if a line exceeds `maxLineLength`. */
export async function* readLines(path: string, maxLineLength: number): AsyncGenerator<string[]> {
	let partialLine = '';
	for await (const chunk of readTextChunks(path)) {
		checkMemory(path);
		const lines = chunk.split('\n');
		lines[0] = partialLine + lines[0];
		partialLine = lines.pop() ?? '';
		if (partialLine.length > maxLineLength) {
			throw new UserError(
				`${path} has a line over the limit of ${formatCount(maxLineLength / mebibyte)} MiB. Use the file as turnscope saved it.`,
			);
		}
		yield lines;
	}
	yield [partialLine];
}
