/** Finds periodic text in linear time, and tells loops from rulers, tables and arrays. */
import type {TextDefect} from '../../schema/text-defects.ts';

/** Whether the inspected text includes the beginning and the end of the response. */
export type TextBounds = {isStart: boolean; isEnd: boolean};
type PeriodicRun = {start: number; end: number; period: number};

const maxPeriod = 256;
/** Up to this period, the repeated unit is about one token. */
const maxTokenPeriod = 12;
const minRepeats = {token: 12, phrase: 6};
/** Minimum run lengths in characters. A run that the model left by itself needs more than one that ends the response. */
const minLengths = {
	text: {atEnd: 32, inside: 512},
	phrase: {atEnd: 200, inside: 1024},
	layout: {atEnd: 256, inside: 2048},
};
/** A response may have this many other characters before or after a run that covers it. */
const maxMarginLength = 4;

/** Characters of rulers, table borders, indentation and numeric arrays. */
const layoutPattern = /^[\s\d\-=_*#|+.,:;~/\\[\]{}()"'\u2500-\u259F]+$/;
const rulerPattern = /[-=_*#|+\u2500-\u259F]/;
/** Code and data separate repeated values with punctuation, so these units are a loop anywhere in a response. */
const bareTokenPattern = /^(?:\p{L}* \p{L}*|[!?@\uFFFD])$/u;

const getMinRepeats = (period: number) => (period <= maxTokenPeriod ? minRepeats.token : minRepeats.phrase);

/** Returns each run with at least the minimum repeats. Such a run contains one of the probed offsets. */
function findPeriodicRuns(text: string): PeriodicRun[] {
	const runs: PeriodicRun[] = [];
	for (let period = 1; period <= maxPeriod; period++) {
		const minLength = period * getMinRepeats(period);
		for (let offset = 0; offset + period < text.length && minLength <= text.length; offset += minLength - period) {
			let start = offset;
			let end = offset + period;
			while (end < text.length && text.charCodeAt(end) === text.charCodeAt(end - period)) end++;
			if (end === offset + period) continue;
			while (start > 0 && text.charCodeAt(start - 1) === text.charCodeAt(start - 1 + period)) start--;
			if (end - start < minLength) continue;
			offset = end - minLength;
			// A multiple of a run's period finds the same run again.
			if (!runs.some(run => run.start <= start && end <= run.end)) runs.push({start, end, period});
		}
	}
	return runs;
}

function classifyRun(text: string, run: PeriodicRun, bounds: TextBounds, isForced: boolean): TextDefect | null {
	const {start, end, period} = run;
	const unit = text.slice(start, start + period);
	const isToken = period <= maxTokenPeriod;
	const isAtEnd = bounds.isEnd && text.length - end <= maxMarginLength;
	const coversResponse = isToken && bounds.isStart && start <= maxMarginLength && isAtEnd && !rulerPattern.test(unit);
	// A model that is forced past its end may repeat whitespace or a short answer, but NaN logits repeat one symbol.
	if (isForced) return coversResponse && period === 1 && unit.trim() !== '' ? 'repetition' : null;
	if (coversResponse) return 'repetition';
	const isLayout = layoutPattern.test(unit);
	const {atEnd, inside} = minLengths[isLayout ? 'layout' : isToken ? 'text' : 'phrase'];
	const minLength = isAtEnd || (!isLayout && bareTokenPattern.test(unit)) ? atEnd : inside;
	if (end - start < minLength) return null;
	// Weak models also get stuck in brackets, digits and line breaks.
	return isToken && !isLayout ? 'repetition' : 'phrase_loop';
}

export const findRepetitions = (text: string, bounds: TextBounds, isForced: boolean): TextDefect[] =>
	findPeriodicRuns(text).flatMap(run => classifyRun(text, run, bounds, isForced) ?? []);
