import {formatCount, formatDuration, formatNumber} from '../../base/format.ts';
import {computeRatio} from '../../base/statistics.ts';
import {type FindingRule, formatSentence} from '../../schema/rule.ts';
import type {MatrixResult} from './schema.ts';

/** A smaller schedule delay is timer jitter. */
const maxScheduleDelay_ms = 100;

const detectBehindSchedule: FindingRule<MatrixResult> = ({result, advice}) => {
	const matrixCase = result.matrices
		.flatMap(matrix => matrix.core)
		.find(
			({concurrency, p95_schedule_delay_ms}) =>
				concurrency && (p95_schedule_delay_ms.median ?? 0) > maxScheduleDelay_ms,
		);
	if (!matrixCase) return null;
	return {
		code: 'behind_schedule',
		severity: 'warning',
		message: `In "${matrixCase.case}", ${formatCount(matrixCase.concurrency)} at a time cannot keep up with ${formatNumber(matrixCase.rate)} requests a second: they were sent ${formatDuration(computeRatio(matrixCase.p95_schedule_delay_ms.median, 1000))} late (p95). That wait is in the end-to-end latency and the goodput, and not in TTFT.`,
		advice: formatSentence(
			`lower the case's rate, or raise its concurrency and, if the server queues, ${advice.growSlots}`,
		),
	};
};

export const matrixRules = [detectBehindSchedule];
