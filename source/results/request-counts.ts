import {sumLevelField} from '../schema/rule.ts';
import {countExpectedFailures} from './findings/rejections.ts';
import type {Result} from './schema.ts';

/**
 * Counts the successful requests and the failures that no probe provoked. The levels' counts are a lower bound, which
 * applies if the request audit is missing, or was journalled before their latest requests.
 */
export function countRequests(result: Result): {succeededCount: number; failedCount: number} {
	const {audit, levels} = result;
	const auditFailureCount = audit ? audit.rejected + audit.failed + audit.timed_out - audit.expected : 0;
	return {
		succeededCount: Math.max(audit?.completed ?? 0, sumLevelField(levels, 'requests_ok')),
		failedCount: Math.max(auditFailureCount, sumLevelField(levels, 'requests_failed')) - countExpectedFailures(result),
	};
}
